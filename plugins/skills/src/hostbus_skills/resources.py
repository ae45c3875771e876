"""A skill's other files, at a path where the model's tools can read and run them."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from hostbus import ToolError
from hostbus_sandbox import Boundary

from .shelves import Shelf, real

MAX_COPIED_FILES = 5000
MAX_COPIED_BYTES = 100 << 20
_LISTED = 50


def describe_files(skill_file: Path, shelf: Shelf) -> str:
    """Say where the skill's folder is and what is in it, after copying it if the sandbox would not show it."""
    folder = skill_file.parent
    names = list(islice(_files_in(folder, shelf), MAX_COPIED_FILES + 1))
    if not (others := [str(name) for name in names if folder / name != skill_file]):
        return ""
    place = real(folder) if _is_visible(real(folder), shelf.boundary) else _copy(folder, names, shelf.boundary)
    listed = [*others[:_LISTED], *["and more"] * (len(others) > _LISTED)]
    return f"The skill's folder is {place}. Its relative paths start there. It holds: {', '.join(listed)}"


def _files_in(folder: Path, shelf: Shelf) -> Iterator[Path]:
    for parent, folders, files in folder.walk():
        folders[:] = sorted(set(folders) - {".git", "__pycache__"})
        for path in (parent / name for name in sorted(files)):
            if not shelf.refusal(path) and path.is_file():
                yield path.relative_to(folder)


def _is_visible(folder: Path, boundary: Boundary) -> bool:
    if boundary.is_hidden(folder):
        return False
    is_covered = boundary.mode != "full-access" and folder.is_relative_to(boundary.name_of(boundary.temporary))
    return not is_covered or any(map(folder.is_relative_to, boundary.readable))


def _copy(folder: Path, names: list[Path], boundary: Boundary) -> Path:
    """Copy it to the session's own /tmp, once for each version of it. Returns what commands call the copy."""
    try:
        versions = [(name, (found := (folder / name).stat()).st_size, found.st_ctime_ns) for name in names]
        if len(names) > MAX_COPIED_FILES or sum(size for _, size, _ in versions) > MAX_COPIED_BYTES:
            raise ToolError(
                "FILE_TOO_LARGE",
                f"{folder} has over {MAX_COPIED_FILES} files or {MAX_COPIED_BYTES >> 20} MiB, too much to copy into "
                "the sandbox. Ask the user to add it to the sandbox's `readable`.",
            )
        copy = boundary.temporary / f"skill-{hashlib.sha256(repr((folder, versions)).encode()).hexdigest()[:12]}"
        if not os.path.lexists(copy):
            _place(folder, names, copy)
    except OSError as error:
        raise ToolError("FILE_UNAVAILABLE", f"The skill's files cannot be copied: {error}. Tell the user.") from None
    return boundary.name_of(copy)


def _place(folder: Path, names: list[Path], copy: Path) -> None:
    """Commands can put links in their /tmp, so the copy is made outside it and then moved in, which follows none."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=copy.parent.parent) as outside:
        draft = Path(outside, "skill")
        for name in names:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(folder / name, draft / name)
        try:
            draft.rename(copy)
        except OSError:
            if not copy.is_dir():  # Otherwise another call was first.
                raise
