"""The default back end: a boundary as bubblewrap's flags."""

# ruff: noqa: PTH112, PTH115

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Literal
lazy import subprocess
lazy import tempfile

from hostbus import in_thread

from .boundary import Boundary
from .launch import Launch
from .paths import AnyPath, is_within, real, trusted_program
from .places import TMP

type Kind = Literal["show", "protect", "write", "hide", "replace"]

_REPLACED = {"/dev": "--dev", "/proc": "--proc"}
_INSTALL = "Install bubblewrap 0.10 or later outside the workspace, as with `apt install bubblewrap`."
_ALLOW = (
    "Allow unprivileged user namespaces: on Ubuntu with an AppArmor profile for bwrap, on other systems with the "
    "sysctl user.max_user_namespaces, and in a container through its seccomp and AppArmor options."
)


class Bubblewrap:
    def __init__(self, writable: Sequence[Path]) -> None:
        self._bwrap = trusted_program("bwrap", writable) or ""
        self._setsid = trusted_program("setsid", writable) or ""

    async def diagnose(self) -> str | None:
        if sys.platform != "linux":
            return "bubblewrap runs only on Linux. Use a Linux machine, or a plugin with another back end."
        if not self._bwrap:
            return f"bwrap is not on the PATH. {_INSTALL}"
        if not self._setsid:
            return "setsid is not on the PATH. Install util-linux."
        return await in_thread(self._try)

    def _try(self) -> str | None:
        boundary = Boundary(mode="read-only", workspace=Path("/"), temporary=TMP)
        try:
            with self.wrap(boundary, ["/bin/sh", "-c", ":"]) as launch:
                done = subprocess.run(
                    launch.argv, pass_fds=launch.fds, env={}, input=b"", capture_output=True, timeout=30
                )
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"{self._bwrap} does not run ({type(error).__name__}). {_INSTALL}"
        if done.returncode == 0:
            return None
        said = " ".join(done.stderr.decode(errors="replace").split())[:300] or f"exit code {done.returncode}"
        return f"{self._bwrap} failed ({said}). {_INSTALL if 'Unknown option' in said else _ALLOW}"

    def wrap(self, boundary: Boundary, argv: Sequence[str]) -> Launch:
        # With no --new-session, killing the process group also reaches a sandbox that is still starting.
        flags = ["--unshare-all", "--die-with-parent", "--cap-drop", "ALL", *["--share-net"] * boundary.network]
        with ExitStack() as on_failure:
            launch = on_failure.enter_context(Launch(argv=[], wrapped=True, started_mark=b'"exit-code"'))
            with tempfile.TemporaryFile(buffering=0) as file:
                launch.fds.append(status := os.dup(file.fileno()))
            flags += ["--json-status-fd", str(status), *_mounts(boundary, launch.fds)]
            launch.argv = [self._bwrap, *flags, "--chdir", str(boundary.workspace), "--", self._setsid, *argv]
            launch.status_fd = status
            on_failure.pop_all()
        return launch


def _mounts(boundary: Boundary, fds: list[int]) -> Iterator[str]:
    layers = _layers(boundary)
    yield from ("--bind" if layers.pop("/") == "write" else "--ro-bind", "/", "/")
    # A mount point cannot be renamed, even once a later mount has covered it. So these keep a command from moving a
    # protected path's parent, while the workspace stays one file system, in which `rename` and `link` work.
    for folder in _pinned(boundary, layers):
        yield from ("--tmpfs", folder)
    sealed = []
    for path, kind in layers.items():
        if path in _REPLACED:
            yield from (_REPLACED[path], path)
        elif kind != "hide":
            fds.append(_open_exactly(str(boundary.temporary) if kind == "replace" else path))
            yield from ("--bind-fd" if kind in ("write", "replace") else "--ro-bind-fd", str(fds[-1]), path)
        elif os.path.isdir(path):
            yield from ("--tmpfs", path)
            sealed.append(path)
        else:
            yield from ("--ro-bind", os.devnull, path)
    for path in sealed:
        yield from ("--remount-ro", path)


def _layers(boundary: Boundary) -> dict[str, Kind]:
    """What to mount, outermost first, without the mounts that would change nothing."""
    rules: dict[Kind, Sequence[AnyPath]] = {
        "show": [*boundary.readable, *([real("/etc/resolv.conf")] if boundary.network else [])],
        "write": boundary.writable,
        "protect": boundary.protected,
        "hide": boundary.hidden,
    }
    wanted = {str(path): kind for kind, paths in rules.items() for path in paths if os.access(path, os.F_OK)}
    if wanted.get(str(TMP)) not in ("show", "write"):
        wanted[str(TMP)] = "replace"
    wanted |= dict.fromkeys(_REPLACED, "replace")
    layers: dict[str, Kind] = {"/": "show"}
    for path, kind in sorted(wanted.items()):
        around = next(layers[outer] for outer in reversed(layers) if is_within(path, outer))
        if kind != ("hide" if around in ("hide", "replace") else "show"):
            layers[path] = kind
    return layers


def _pinned(boundary: Boundary, layers: dict[str, Kind]) -> list[str]:
    """The writable folders above a mount or a guarded path, innermost first."""
    roots = [path for path, kind in layers.items() if kind == "write"]
    folders = set()
    for path in (*layers, *boundary.guards):
        while (path := path.rpartition("/")[0]) and any(path.startswith(f"{root}/") for root in roots):
            folders.add(path)
    return sorted(filter(os.path.isdir, folders), reverse=True)


def _open_exactly(path: str) -> int:
    """Mount what was judged, even if a running command puts a link in its place."""
    fd = os.open(path, os.O_PATH)
    if os.readlink(f"/proc/self/fd/{fd}") != path:
        os.close(fd)
        raise OSError(f"{path} was replaced while the sandbox was being set up")
    return fd
