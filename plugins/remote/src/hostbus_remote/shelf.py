"""The files that a worker hands out: those under a request's root that its sandbox and policy would show."""

import hashlib
import os
import stat
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from io import BufferedReader
from itertools import islice
from pathlib import Path, PurePosixPath

from hostbus import Session, ToolError, in_thread
from hostbus.strict_json import well_formed
from hostbus_sandbox import boundary_of

from .messages import CHUNK_BYTES, Manifest, Offer, Skipped, Wanted, Withheld
from .places import denial, matching, objection, opened_folder
from .screening import screen, screen_unpacked
from .unpacking import OVERLAP_BYTES

MAX_FILES = 10_000
_CLOCK_SLACK_SECONDS = 0.02  # Files are stamped by a coarser clock than requests are.


class Shelf:
    """*cleared* outlasts it, so that an archive is not unpacked again for each chunk."""

    def __init__(self, session: Session, request_id: str, cleared: deque[object]) -> None:
        self._session, self._request_id, self._cleared = session, request_id, cleared
        self._root = session.workspace
        self._boundary = boundary_of(session)

    async def manifest(self, wanted: Wanted, started: float) -> Manifest:
        names, skipped = await in_thread(partial(self._find, wanted, started))
        files: list[Offer] = []
        room = wanted["max_bytes"]
        for name in names:
            try:
                with _open(await self._allowed(name, wanted["deny"])) as file:
                    offer = await in_thread(partial(_offer, name, file, room))
                    await self._clear(file)
                files.append(offer)
                room -= offer["bytes"]
            except (ToolError, OSError) as error:
                skipped.append({"path": well_formed(name), "reason": well_formed(str(error))})
        return {"files": files, "skipped": skipped}

    async def chunk(self, name: str, offset: int) -> bytes:
        before = min(offset, OVERLAP_BYTES)
        size = before + CHUNK_BYTES + OVERLAP_BYTES
        try:
            with _open(await self._allowed(name, [])) as file:
                data = await in_thread(partial(os.pread, file.fileno(), size, offset - before))
                await self._clear(file)  # It may have changed since the manifest.
        except OSError as error:
            raise Withheld(str(error)) from error
        await screen(self._session, self._request_id, data)
        return data[before : before + CHUNK_BYTES]

    async def _clear(self, file: BufferedReader) -> None:
        if not self._session.host.policy.screens:
            return
        status = os.fstat(file.fileno())
        version = (status.st_ino, status.st_dev, status.st_size, status.st_ctime_ns, self._request_id)
        if version not in self._cleared:
            await screen_unpacked(self._session, self._request_id, file)
            self._cleared.append(version)

    async def _allowed(self, name: str, deny: list[str]) -> Path:
        if well_formed(name) != name:
            raise Withheld("its name is not valid Unicode")
        real = (self._root / name).resolve()
        if not real.is_relative_to(self._root):
            raise Withheld(f"it leads out of the root {self._root}")
        if reason := (
            denial(name, deny)
            or denial(str(real.relative_to(self._root)), deny)
            or self._boundary.refusal(real, write=False)
            or await objection(self._session, "read", self._root / name)
        ):
            raise Withheld(reason)
        return real

    def _find(self, wanted: Wanted, started: float) -> tuple[list[str], list[Skipped]]:
        found: dict[str, None] = {}
        skipped: list[Skipped] = []

        def take(label: str, names: Iterator[str]) -> bool:
            """All of *names* or none: half a folder would pass for the whole. False if there are none."""
            matches = dict.fromkeys(islice(names, MAX_FILES + 1))
            if len(found) + sum(name not in found for name in matches) > MAX_FILES:
                reason = f"at most {MAX_FILES} files come back for a request; pack them into one archive"
                skipped.append({"path": label, "reason": reason})
            else:
                found.update(matches)
            return bool(matches)

        for name in wanted["named"]:
            path = PurePosixPath(name)
            path = path.relative_to(self._root) if path.is_relative_to(self._root) else path
            if path.is_absolute() or ".." in path.parts:
                skipped.append({"path": name, "reason": f"it leads out of the root {self._root}"})
            elif not take(name, self._named(path)):
                skipped.append({"path": name, "reason": "no file matches it"})
        if patterns := wanted["if_changed"]:
            changed = (name for name in self._files_in(self._root) if self._has_changed(name, started))
            take(", ".join(patterns), (name for name in changed if matching(name, patterns)))
        return list(found), skipped

    def _named(self, path: PurePosixPath) -> Iterator[str]:
        exact = self._root / path
        for match in [exact] if os.path.lexists(exact) else sorted(self._root.glob(str(path))):
            if not self._is_in_sight(match.parent) and match != exact:
                continue  # Even its name is not for the caller.
            if match.is_dir() and self._is_in_sight(match):
                yield from self._files_in(match)
            else:
                yield str(match.relative_to(self._root))

    def _files_in(self, top: Path) -> Iterator[str]:
        for folder, inner, names in top.walk():
            inner[:] = sorted(name for name in inner if name != ".git" and self._is_in_sight(folder / name))
            yield from (str((folder / name).relative_to(self._root)) for name in sorted(names))

    def _is_in_sight(self, folder: Path) -> bool:
        return folder.resolve().is_relative_to(self._root) and not self._boundary.refusal(folder, write=False)

    def _has_changed(self, name: str, started: float) -> bool:
        with suppress(OSError):  # Not mtime, which `tar` and `cp -p` set back.
            return (self._root / name).lstat().st_ctime >= started - _CLOCK_SLACK_SECONDS
        return False


def _open(real: Path) -> BufferedReader:
    with opened_folder(real.parent) as folder:
        descriptor = os.open(real.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise Withheld("it is not a regular file")
    return os.fdopen(descriptor, "rb")


def _offer(name: str, file: BufferedReader, room: int) -> Offer:
    status = os.fstat(file.fileno())
    if status.st_size > room:
        raise Withheld(f"it has {status.st_size} bytes, and {room} are left of max_bytes")
    digest = hashlib.file_digest(file, "sha256").hexdigest()
    return {"path": name, "bytes": status.st_size, "sha256": digest, "executable": bool(status.st_mode & stat.S_IXUSR)}
