"""Which process has a session's variables, and what is on disk of them. All of it is hidden from the sandbox.

owner     Locked from a process's first cell until it has saved.
queue     Locked by the process that waits for `owner`, which is how the owner knows to save.
state     JSON: whose variables are the newest, whether they are saved, and what the model has yet to be told.
snapshot  Bytes from a kernel. The host only copies them.
"""

import asyncio
import fcntl
import json
import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO
lazy import shutil

import attrs

from hostbus import in_thread

_POLL_SECONDS = 0.05
_CHUNK_BYTES = 1 << 20


@attrs.frozen
class State:
    token: str = ""
    is_saved: bool = True
    notes: tuple[str, ...] = ()


class Custody:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._owner: BinaryIO | None = None

    @property
    def is_held(self) -> bool:
        return self._owner is not None

    async def take(self, on_wait: Callable[[], object]) -> State:
        self._folder.mkdir(parents=True, exist_ok=True)
        with self._open("queue") as queue, ExitStack() as on_failure:
            owner = on_failure.enter_context(self._open("owner"))
            for file in (queue, owner):
                while not _lock(file):
                    on_wait()
                    await asyncio.sleep(_POLL_SECONDS)
            state = self._state()
            on_failure.pop_all()
        self._owner = owner
        return state

    def _open(self, name: str) -> BinaryIO:
        return (self._folder / name).open("ab")

    def _state(self) -> State:
        try:
            return State(**json.loads((self._folder / "state").read_bytes()))
        except FileNotFoundError:
            return State()
        except ValueError, TypeError:
            return State(is_saved=False)

    def is_wanted(self) -> bool:
        with suppress(OSError), self._open("queue") as queue:
            return not _lock(queue)
        return False

    def release(self) -> None:
        if self._owner:
            self._owner.close()
            self._owner = None

    async def record(self, state: State) -> None:
        await self._replace("state", [json.dumps(attrs.asdict(state)).encode()])

    async def keep_snapshot(self, scratch: BinaryIO, limit: int) -> None:
        fd = scratch.fileno()
        size = min(os.fstat(fd).st_size, limit)
        starts = range(0, size, _CHUNK_BYTES)
        await self._replace("snapshot", (os.pread(fd, min(_CHUNK_BYTES, size - start), start) for start in starts))

    async def give_snapshot(self, scratch: BinaryIO) -> bool:
        try:
            snapshot = (self._folder / "snapshot").open("rb")
        except FileNotFoundError:
            return False
        with snapshot:
            await _to_its_end(partial(shutil.copyfileobj, snapshot, scratch, _CHUNK_BYTES))
        return True

    async def _replace(self, name: str, chunks: Iterable[bytes]) -> None:
        def write() -> None:
            new = self._folder / f"{name}.new"
            try:
                with new.open("wb") as file:
                    file.writelines(chunks)
                    file.flush()
                    os.fsync(file)
                new.replace(self._folder / name)
            finally:
                new.unlink(missing_ok=True)
            folder = os.open(self._folder, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

        await _to_its_end(write)


async def _to_its_end(work: Callable[[], None]) -> None:
    """Even if the caller is cancelled, since it would then give up the lock and close the files."""
    running = asyncio.ensure_future(in_thread(work))
    try:
        await asyncio.shield(running)
    finally:
        if not running.done():
            await asyncio.wait([running])


def _lock(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
