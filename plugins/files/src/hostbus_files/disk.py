"""Opening and replacing the file at a real path. No link is followed, so the path that was judged is the one used."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from io import BufferedReader
from pathlib import Path

from hostbus import ToolError


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn the system's errors about *path* into ones that a caller can act on."""
    try:
        yield
    except FileNotFoundError:
        raise ToolError("NOT_FOUND", f"There is no file {path}. Look for it with glob.") from None
    except NotADirectoryError:
        raise ToolError("NOT_FOUND", f"A part of {path} is not a folder, or became a link. Check the path.") from None
    except OSError as error:
        raise ToolError("FILE_UNAVAILABLE", f"{path}: {error.strerror}.") from None


@contextmanager
def _folder_of(path: Path, *, create: bool = False) -> Iterator[int]:
    flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    folder = os.open(path.anchor, flags)
    try:
        for name in path.parent.parts[1:]:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            folder, parent = os.open(name, flags, dir_fd=folder), folder
            os.close(parent)
        yield folder
    finally:
        os.close(folder)


def _require_regular(path: Path, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise ToolError("NOT_A_FILE", f"{path} is a folder. List its files with glob.")
    if not stat.S_ISREG(status.st_mode):
        raise ToolError("NOT_A_FILE", f"{path} is a pipe, a socket, a device or a link that loops, not a regular file.")


def _open_in(folder: int, path: Path) -> BufferedReader:
    name = path.name or "."
    _require_regular(path, os.lstat(name, dir_fd=folder))  # Merely opening a device can have effects.
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder)
    try:
        _require_regular(path, os.fstat(descriptor))
    except ToolError:
        os.close(descriptor)
        raise
    return os.fdopen(descriptor, "rb")


def open_file(path: Path) -> BufferedReader:
    with _folder_of(path) as folder:
        return _open_in(folder, path)


def is_file(path: Path) -> bool:
    with suppress(OSError), _folder_of(path) as folder:
        return stat.S_ISREG(os.lstat(path.name, dir_fd=folder).st_mode)
    return False


def replace(
    path: Path, content: bytes | None, was: os.stat_result | None, lock: AbstractContextManager[object]
) -> None:
    """Give *path* this content, or delete it, in one step, unless it is no longer as it *was*."""
    with _folder_of(path, create=True) as folder:
        draft = f".hostbus-{os.urandom(6).hex()}.tmp"
        try:
            if content is not None:
                if was and not os.access(path.name, os.W_OK, dir_fd=folder):  # A rename would not mind.
                    raise PermissionError(errno.EACCES, "The file is read-only")
                _write_draft(folder, draft, content, path if was else None)
            with lock:
                if _stamp_now(folder, path.name) != _stamp(was):
                    raise ToolError("FILE_CHANGED", f"{path} changed just now, so it was left alone. Read it again.")
                if content is None:
                    os.unlink(path.name, dir_fd=folder)
                else:
                    os.rename(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with suppress(OSError):
                os.unlink(draft, dir_fd=folder)
        with suppress(OSError):  # The change is made, and some file systems cannot sync a folder.
            _sync(folder)


def _write_draft(folder: int, name: str, content: bytes, original: Path | None) -> None:
    mode = 0o600 if original else 0o666
    with os.fdopen(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), "wb") as draft:
        draft.write(content)
        draft.flush()
        if original:
            with _open_in(folder, original) as source:
                _copy_rights(source.fileno(), draft.fileno())
        os.fsync(draft.fileno())


def _copy_rights(source: int, target: int) -> None:
    status = os.fstat(source)
    for owner in (status.st_uid, -1):  # Only root can give a file away, but a member can keep its group.
        with suppress(OSError):
            os.fchown(target, owner, status.st_gid)
    if hasattr(os, "listxattr"):  # Access control lists are among these.
        with suppress(OSError):
            for name in os.listxattr(source):
                with suppress(OSError):
                    os.setxattr(target, name, os.getxattr(source, name))
    os.fchmod(target, stat.S_IMODE(status.st_mode))


def _stamp(status: os.stat_result | None) -> object:
    return status and (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _stamp_now(folder: int, name: str) -> object:
    try:
        return _stamp(os.lstat(name, dir_fd=folder))
    except FileNotFoundError:
        return None


def _sync(folder: int) -> None:
    descriptor = os.open(".", os.O_RDONLY, dir_fd=folder)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
