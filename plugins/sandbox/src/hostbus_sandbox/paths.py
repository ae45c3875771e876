"""Questions about paths that are asked for every command, where pathlib's own answers are too slow."""

import os
from collections.abc import Iterable
from pathlib import Path


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def is_within(path: Path, folder: Path) -> bool:
    """Whether *path* is *folder* or lies beneath it."""
    return f"{path}/".startswith(f"{str(folder).rstrip('/')}/")


def depth_of_nearest(path: Path, folders: Iterable[Path]) -> int:
    """A number that is higher the nearer one of *folders* encloses *path*, and 0 if none does."""
    return max((len(str(folder)) for folder in folders if is_within(path, folder)), default=0)
