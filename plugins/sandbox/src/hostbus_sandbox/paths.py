"""Questions about paths. Each command asks hundreds, so they work on strings, where pathlib would cost milliseconds."""

# ruff: noqa: PTH114, PTH115, PTH118

import os
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
lazy import shutil

type AnyPath = str | Path

as_path = lru_cache(maxsize=1024)(Path)


def real(path: AnyPath) -> Path:
    return Path(os.path.realpath(path))


def is_within(path: AnyPath, folder: AnyPath) -> bool:
    """Whether *path* is *folder* or lies beneath it."""
    return f"{path}/".startswith(f"{str(folder).rstrip('/')}/")


def depth_of_nearest(path: AnyPath, folders: Iterable[AnyPath]) -> int:
    """A number that is higher the nearer one of *folders* encloses *path*, and 0 if none does."""
    inner = f"{path}/"
    depths = (len(name) for name in map(str, folders) if inner.startswith(name) and is_within(path, name))
    return max(depths, default=0)


class Resolver:
    """`os.path.realpath` for many absolute paths at one moment. `links` has the target of each link that it passed."""

    def __init__(self) -> None:
        self.links: dict[str, str] = {}
        self._known = {"": ""}

    def real(self, path: str) -> str:
        return self._resolve(path) or "/"

    def _resolve(self, path: str) -> str:
        if (known := self._known.get(path)) is not None:
            return known
        parent, _, name = path.rpartition("/")
        parent = self._resolve(parent)
        if name in ("", ".", ".."):
            return parent.rpartition("/")[0] if name == ".." else parent
        found = self._known[path] = f"{parent}/{name}"  # Known already, so that a circle of links ends.
        if os.path.islink(found):
            target = self.links[found] = os.readlink(found)
            found = self._known[path] = self._resolve(os.path.join(parent or "/", target))
        return found


def trusted_program(name: str, writable: Iterable[AnyPath]) -> str | None:
    """Find *name* on the PATH, but not where a command could have put it, such as the workspace's `.venv/bin`."""
    for folder in filter(os.path.isabs, os.get_exec_path()):
        found = shutil.which(name, path=folder)
        if found and not any(depth_of_nearest(each, writable) for each in (found, real(folder), real(found))):
            return found
    return None
