"""Finding the files through which git runs programs: its hooks and its configuration."""

# ruff: noqa: PTH111, PTH112, PTH113, PTH116, PTH118, PTH120, PTH123

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
lazy import subprocess

from .paths import real, trusted_program
from .places import config_folders

MAX_SEARCHED_FOLDERS = 300
MAX_REPOSITORIES = 50
_MAX_INCLUDES = 50
_NOT_SEARCHED = frozenset({".git", ".venv", "node_modules", "__pycache__", ".cache", ".tox"})
_OF_WORKTREE = ("config.worktree", "commondir")  # `commondir` sends git elsewhere for its hooks and configuration.
_CONTROLS = ("hooks", "config", *_OF_WORKTREE)
_DATA = frozenset({"refs", "logs", "objects"})


def is_control_by_name(path: Path) -> bool:
    """Whether *path* is a `.git` entry, or hooks or configuration in one, wherever it is and if it exists or not."""
    parts = [part.lower() for part in path.parts]
    if ".git" not in parts:
        return False
    inside = parts[parts.index(".git") + 1 :]
    return not inside or (inside[0] not in _DATA and any(part in _CONTROLS for part in inside))


def _pointer(file: str, prefix: bytes = b"") -> Path | None:
    """The path that one of git's one-line files names."""
    if os.path.isfile(file):
        with suppress(OSError, ValueError), open(file, "rb") as opened:
            line = opened.readline(4096)
            if line.startswith(prefix) and (named := os.fsdecode(line.removeprefix(prefix).strip())):
                return real(os.path.join(os.path.dirname(file), named))
    return None


def enclosing_trees(folder: str) -> Iterator[str]:
    """The work trees that are *folder* or hold it, nearest first."""
    while folder:
        if os.path.lexists(f"{folder}/.git"):
            yield folder
        folder = folder.rpartition("/")[0]


def shared_folder(workspace: Path) -> Path | None:
    """The repository that a linked worktree commits to, if that repository names the worktree as its own."""
    own = _pointer(f"{workspace}/.git", b"gitdir:")
    if own is None or own.parent.name != "worktrees" or own.is_relative_to(workspace):
        return None
    shared = own.parent.parent
    return shared if _pointer(f"{own}/gitdir") == workspace / ".git" and (shared / "HEAD").exists() else None


class GitSurvey:
    """Of one workspace. It remembers what it has read, and reads again only what has changed."""

    def __init__(self, workspace: Path, writable: tuple[Path, ...]) -> None:
        self._workspace = str(workspace)
        self._writable = writable
        self._known: dict[tuple[str, str], tuple[tuple[int, ...], list[Any]]] = {}

    def controls(self) -> set[str]:
        """The controls that govern the workspace and the repositories in it, present or not, as git names them."""
        found: set[str] = set()
        everywhere = [f"{Path.home()}/.gitconfig", *(f"{folder}/git/config" for folder in config_folders())]
        everywhere += filter(None, [os.environ.get("GIT_CONFIG_GLOBAL")])
        shared_hooks = [hooks for file in everywhere for hooks in self._follow(file, found)]
        pending, seen = deque([*enclosing_trees(self._workspace), *self._nested_trees()]), set[str]()
        while pending and len(seen) < MAX_REPOSITORIES:
            if (tree := pending.popleft()) in seen or not (folder := self._git_folder(tree, found)):
                continue
            seen.add(tree)
            found.update(f"{folder}/{name}" for name in _CONTROLS)
            configs = [f"{folder}/config", f"{folder}/config.worktree"]
            for worktree in self._recall(_subfolders, f"{folder}/worktrees")[:MAX_REPOSITORIES]:
                found.update(f"{worktree}/{name}" for name in _OF_WORKTREE)
                configs.append(f"{worktree}/config.worktree")
            named = [hooks for file in configs for hooks in self._follow(file, found)]
            for hooks in (os.path.join(tree, each) for each in (f"{folder}/hooks", *shared_hooks, *named)):
                found.update([hooks, *self._recall(_links, hooks)])
            modules = self._recall(self._settings, f"{tree}/.gitmodules")
            pending.extend(os.path.realpath(os.path.join(tree, value)) for _, value in modules)
        return found

    def _nested_trees(self) -> Iterator[str]:
        folders = [self._workspace]
        for folder in folders:
            for path in self._recall(_worth_searching, folder):
                if path.endswith("/.git"):
                    yield folder
                elif len(folders) < MAX_SEARCHED_FOLDERS:
                    folders.append(path)

    def _git_folder(self, tree: str, found: set[str]) -> str | None:
        entry = f"{tree}/.git"
        if (own := _pointer(entry, b"gitdir:")) is None:
            return entry if os.path.isdir(entry) else None
        found.add(entry)
        return str(own.parent.parent if own.parent.name == "worktrees" else own)

    def _follow(self, file: str, found: set[str]) -> list[str]:
        """Add a configuration file and those that it includes to *found*, and return the hook folders they name."""
        hooks, files = [], [file]
        for each in files:
            found.add(each)
            for key, value in self._recall(self._settings, each):
                if key == "core.hookspath":
                    hooks.append(os.path.expanduser(value))
                elif key.startswith("include") and len(files) < _MAX_INCLUDES:
                    files.append(os.path.join(os.path.dirname(each), os.path.expanduser(value)))
        return hooks

    def _recall[T](self, read: Callable[[str], list[T]], path: str) -> list[T]:
        try:
            status = os.stat(path)
            stamp = (status.st_ino, status.st_ctime_ns, status.st_size, status.st_nlink)
            known = self._known.get((read.__name__, path))
            if known is None or known[0] != stamp:
                known = self._known[read.__name__, path] = (stamp, read(path))
        except OSError:
            return []
        return known[1]

    def _settings(self, file: str) -> list[tuple[str, str]]:
        """The settings of one file that name a path of interest, as git itself reads them."""
        if not os.path.isfile(file):
            return []
        with open(file, "rb") as opened:
            if b"path" not in opened.read(1 << 20).lower() or not (git := trusted_program("git", self._writable)):
                return []
        wanted = r"^(core\.hookspath|(include|includeif\..*|submodule\..*)\.path)$"
        command = [git, "config", "--file", file, "--no-includes", "--null", "--get-regexp", wanted]
        listed = subprocess.run(command, cwd="/", env={}, stdin=subprocess.DEVNULL, capture_output=True, timeout=10)
        pairs = (entry.partition("\n") for entry in os.fsdecode(listed.stdout).split("\0"))
        return [(key, value) for key, _, value in pairs if value]


def _select(folder: str, wanted: Callable[[os.DirEntry[str]], bool]) -> list[str]:
    with os.scandir(folder) as entries:
        return sorted(entry.path for entry in entries if wanted(entry))


def _subfolders(folder: str) -> list[str]:
    return _select(folder, os.DirEntry.is_dir)


def _links(folder: str) -> list[str]:
    return _select(folder, os.DirEntry.is_symlink)


def _worth_searching(folder: str) -> list[str]:
    return _select(
        folder,
        lambda entry: entry.name == ".git" or (entry.name not in _NOT_SEARCHED and entry.is_dir(follow_symlinks=False)),
    )
