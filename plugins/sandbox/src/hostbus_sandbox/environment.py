"""A command's environment: what ordinary work needs of the host's, and none of its secrets."""

import os
import re
from collections.abc import Iterable
from fnmatch import translate
from functools import lru_cache

from .boundary import Boundary
from .paths import depth_of_nearest, real
from .places import TMP

_ORDINARY = """
    PATH HOME USER LOGNAME SHELL LANG LANGUAGE LC_* TZ TZDIR LOCALE_ARCHIVE CI XDG_*_HOME XDG_*_DIRS
    GIT_AUTHOR_* GIT_COMMITTER_* GIT_CONFIG_GLOBAL GIT_CONFIG_SYSTEM GIT_CONFIG_NOSYSTEM GIT_EXEC_PATH EMAIL
    VIRTUAL_ENV PYTHON* PYENV_* CONDA_PREFIX CONDA_DEFAULT_ENV CONDA_EXE MAMBA_ROOT_PREFIX UV_PYTHON* UV_PROJECT_*
    NODE_PATH NODE_OPTIONS NODE_ENV NVM_DIR VOLTA_HOME PNPM_HOME BUN_INSTALL ASDF_* MISE_*_DIR
    CARGO_HOME CARGO_TARGET_DIR RUSTUP_HOME RUSTUP_TOOLCHAIN RUSTFLAGS GOPATH GOROOT GOBIN GOFLAGS GOMODCACHE
    JAVA_HOME MAVEN_HOME GRADLE_USER_HOME ANDROID_HOME DOTNET_ROOT GEM_HOME GEM_PATH RBENV_* PERL5LIB
    CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CPATH LIBRARY_PATH LD_LIBRARY_PATH PKG_CONFIG_PATH CMAKE_* MAKEFLAGS
    NIX_* SDKROOT CUDA_HOME CUDA_VISIBLE_DEVICES OMP_NUM_THREADS PLAYWRIGHT_BROWSERS_PATH
"""
_WITH_NETWORK = """
    HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY SSL_CERT_FILE SSL_CERT_DIR *_CA_BUNDLE NODE_EXTRA_CA_CERTS GIT_SSL_CA*
    PIP_* UV_* NPM_CONFIG_* CARGO_HTTP_* GOPROXY GOPRIVATE GOSUMDB GONOSUMDB
"""
_UNCONFINED = "TMPDIR SSH_AUTH_SOCK XDG_RUNTIME_DIR DISPLAY WAYLAND_DISPLAY DOCKER_HOST KUBECONFIG GNUPGHOME"
_SECRET = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH(?!OR_|_SOCK)", re.IGNORECASE)

# Nobody is there to page, edit or answer, and output should arrive as it is made.
_UNATTENDED = {
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "EDITOR": "false",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "PYTHONUNBUFFERED": "1",
}
# These tools fail or complain if their cache is read-only. Others go on reading the user's.
_CACHES = ("UV_CACHE_DIR", "PIP_CACHE_DIR", "npm_config_cache", "GOCACHE", "CCACHE_DIR")


def environment(boundary: Boundary, passed: tuple[str, ...]) -> dict[str, str]:
    """*passed* adds names and patterns. A name that looks like a secret's passes only if it is given in full."""
    confined = boundary.mode != "full-access"
    names = _admitted(tuple(os.environ), passed, boundary.network, confined)
    chosen = {name: os.environ[name] for name in names} | _UNATTENDED
    if confined:
        chosen |= {"TMPDIR": "/tmp"} | {name: f"/tmp/.cache/{name.lower()}" for name in _CACHES}
        chosen.pop("NPM_CONFIG_CACHE", None)
        chosen["PATH"] = os.pathsep.join(map(_outside_replaced_folders, os.get_exec_path()))
    return chosen


@lru_cache(maxsize=8)
def _admitted(names: Iterable[str], passed: tuple[str, ...], network: bool, confined: bool) -> list[str]:
    patterns = f"{_ORDINARY} {_WITH_NETWORK * network} {_UNCONFINED * (not confined)}".split()
    matches = re.compile("|".join(map(translate, [*patterns, *passed])), re.IGNORECASE).match
    return [name for name in names if name in passed or (matches(name) and not _SECRET.search(name))]


def _outside_replaced_folders(folder: str) -> str:
    """Version managers and NixOS put links on the PATH in folders that the sandbox replaces."""
    return str(real(folder)) if depth_of_nearest(folder, ("/run", TMP)) else folder
