"""Finding the files through which git runs programs: its hooks and its configuration."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
lazy import subprocess

from .paths import real
from .places import config_folder

MAX_SEARCHED_FOLDERS = 300
MAX_REPOSITORIES = 50
_NOT_SEARCHED = frozenset({".git", ".venv", "node_modules", "__pycache__", ".cache", ".tox"})
_CONTROLS = ("hooks", "config", "config.worktree", "commondir")
_DATA = frozenset({"refs", "logs", "objects"})


def is_control_by_name(path: Path) -> bool:
    """Whether *path* is a `.git` entry, or hooks or configuration in one, wherever it is and if it exists or not."""
    parts = [part.lower() for part in path.parts]
    if ".git" not in parts:
        return False
    inside = parts[parts.index(".git") + 1 :]
    if inside and inside[0] in _DATA:
        return False
    return not inside or any(part in _CONTROLS for part in inside)


def _pointer(file: Path, prefix: bytes = b"") -> Path | None:
    """The path that one of git's one-line files names."""
    with suppress(OSError, ValueError):
        if file.is_file():
            with file.open("rb") as opened:
                return real(file.parent / os.fsdecode(opened.readline(4096).removeprefix(prefix).strip()))
    return None


def shared_folder(workspace: Path) -> Path | None:
    """The repository that a linked worktree commits to, if that repository names the worktree as its own."""
    own = _pointer(workspace / ".git", b"gitdir:")
    if own and own.parent.name == "worktrees" and _pointer(own / "gitdir") == workspace / ".git":
        return own.parent.parent
    return None


class GitSurvey:
    """It remembers what it has read, and reads again only what has changed."""

    def __init__(self) -> None:
        self._known: dict[tuple[object, str], tuple[tuple[int, ...], Any]] = {}

    def controls(self, workspace: Path) -> set[Path]:
        """The controls that govern *workspace* and the repositories in it, present or not, as git names them."""
        found: set[Path] = set()
        everywhere = [Path.home() / ".gitconfig", config_folder() / "git/config"]
        everywhere += [Path(named)] if (named := os.environ.get("GIT_CONFIG_GLOBAL")) else []
        shared_hooks = [hooks for file in everywhere for hooks in self._follow(file, found)]
        pending, seen = deque(self._work_trees(workspace)), set()
        while pending and len(seen) < MAX_REPOSITORIES:
            if (tree := pending.popleft()) in seen or not (tree / ".git").exists():
                continue
            seen.add(tree)
            hooks = list(shared_hooks)
            for folder in self._git_folders(tree, found):
                found.update(folder / name for name in _CONTROLS)
                found.update(self._linked_hooks(folder / "hooks"))
                hooks += self._follow(folder / "config", found) + self._follow(folder / "config.worktree", found)
            for named_folder in hooks:
                found.update([tree / named_folder, *self._linked_hooks(tree / named_folder)])
            modules = self._recall(_settings, str(tree / ".gitmodules"))
            pending.extend(real(tree / value) for key, value in modules if key.startswith("submodule."))
        return found

    def _work_trees(self, workspace: Path) -> Iterator[Path]:
        """Candidates, nearest first."""
        yield from (workspace, *workspace.parents)
        folders = [str(workspace)]
        for folder in folders:
            for name, path, is_folder in self._recall(_listing, folder):
                if name == ".git":
                    yield Path(folder)
                elif is_folder and name not in _NOT_SEARCHED and len(folders) < MAX_SEARCHED_FOLDERS:
                    folders.append(path)

    def _git_folders(self, tree: Path, found: set[Path]) -> list[Path]:
        entry = tree / ".git"
        own = _pointer(entry, b"gitdir:")
        if own or entry.is_symlink():
            found.update([entry] if own else [])
        own = own or entry
        common = own.parent.parent if own.parent.name == "worktrees" else own
        worktrees = self._recall(_listing, str(common / "worktrees"))[:MAX_REPOSITORIES]
        for _, path, _ in worktrees:
            found.update(Path(path, name) for name in ("commondir", "config.worktree"))
        return [common]

    def _linked_hooks(self, folder: Path) -> list[Path]:
        return [Path(path) for path in self._recall(_links, str(folder))]

    def _follow(self, file: Path, found: set[Path]) -> list[Path]:
        """Add a configuration file and those that it includes to *found*, and return the hook folders they name."""
        hooks, files = [], [file]
        for each in files:
            found.add(each)
            for key, value in self._recall(_settings, str(each)):
                named = Path(os.path.expanduser(value))  # noqa: PTH111 - pathlib raises for an unknown user
                if key == "core.hookspath":
                    hooks.append(named)
                elif key.startswith("include") and len(files) < MAX_REPOSITORIES:
                    files.append(each.parent / named)
        return hooks

    def _recall[T](self, read: Callable[[str], list[T]], path: str) -> list[T]:
        try:
            status = os.stat(path)  # noqa: PTH116 - this is the hot path
            stamp = (status.st_ino, status.st_ctime_ns, status.st_size, status.st_nlink)
            known = self._known.get((read, path))
            if known is None or known[0] != stamp:
                known = self._known[read, path] = (stamp, read(path))
        except OSError:
            return []
        return known[1]  # type: ignore[no-any-return]


def _listing(folder: str) -> list[tuple[str, str, bool]]:
    """The subfolders, and `.git`."""
    with os.scandir(folder) as entries:
        listed = ((entry.name, entry.path, entry.is_dir(follow_symlinks=False)) for entry in entries)
        return sorted(each for each in listed if each[2] or each[0] == ".git")


def _links(folder: str) -> list[str]:
    with os.scandir(folder) as entries:
        return [entry.path for entry in entries if entry.is_symlink()]


def _settings(file: str) -> list[tuple[str, str]]:
    """The settings of one file that name a path of interest, as git itself reads them."""
    if not Path(file).is_file():
        return []
    with Path(file).open("rb") as opened:
        if b"path" not in opened.read(1 << 20).lower():
            return []
    wanted = r"^(core\.hookspath|(include|includeif\..*|submodule\..*)\.path)$"
    command = ["git", "config", "--file", file, "--no-includes", "--null", "--get-regexp", wanted]
    listed = subprocess.run(command, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, check=False).stdout
    pairs = (entry.partition("\n") for entry in os.fsdecode(listed).split("\0"))
    return [(key, value) for key, _, value in pairs if value]
