"""A command's folder, which is all that a host and a supervisor share. No process id is ever stored.

fifo     The supervisor holds it open. Opening it tests for life, its closing wakes waiters, and a byte cancels.
started  Made exclusively, and on disk before the command starts. In the end it holds the `Ending`.
output   The first part of what the command printed.
tail     If there was more: the total size in 8 bytes, and the last part.
"""

import asyncio
import errno
import marshal
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import attrs

from hostbus import Session

from .output import Log, drop_older_logs

_RECHECK_SECONDS = 5  # Not every system's event loop reports that a FIFO has closed.


@attrs.frozen(kw_only=True)
class Ending:
    cause: Literal["exit", "timeout", "cancel", "signal", "failure"]  # After a failure, the command never ran.
    size: int
    notes: list[str]
    exit_code: int | None = None
    survivors: bool = False


@attrs.frozen
class JobFolder:
    path: Path

    @classmethod
    def of(cls, session: Session, unique_id: str) -> JobFolder:
        return cls(session.folder / "shell" / unique_id)

    def create(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            os.mkfifo(self.path / "fifo", 0o600)

    @contextmanager
    def held(self) -> Iterator[int]:
        """The supervisor's end of the FIFO. From here on the job counts as alive, also while this is in transit."""
        fd = os.open(self.path / "fifo", os.O_RDWR)
        try:
            yield fd
        finally:
            os.close(fd)

    @contextmanager
    def _reached(self) -> Iterator[int | None]:
        try:
            fd = os.open(self.path / "fifo", os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno not in (errno.ENXIO, errno.ENOENT):
                raise
            fd = None
        try:
            yield fd
        finally:
            if fd is not None:
                os.close(fd)

    def is_alive(self) -> bool:
        with self._reached() as fd:
            return fd is not None

    def cancel(self) -> None:
        with self._reached() as fd, suppress(BrokenPipeError):
            if fd is not None:
                os.write(fd, b"x")

    async def wait(self) -> None:
        """Return once no supervisor has the job."""
        loop = asyncio.get_running_loop()
        while True:
            with self._reached() as fd:
                if fd is None:
                    return
                closed = asyncio.Event()
                loop.add_reader(fd, closed.set)
                recheck = loop.call_later(_RECHECK_SECONDS, closed.set)
                try:
                    await closed.wait()
                finally:
                    recheck.cancel()
                    loop.remove_reader(fd)

    def may_have_started(self) -> bool:
        """A folder that is gone proves nothing."""
        return (self.path / "started").exists() or not self.path.exists()

    def ending(self) -> Ending | None:
        try:
            return Ending(**marshal.loads((self.path / "started").read_bytes()))
        except FileNotFoundError, EOFError, ValueError:
            return None

    def log(self) -> Log:
        is_growing = self.is_alive()
        ending = None if is_growing else self.ending()
        return Log(self.path, is_growing=is_growing, size=ending.size if ending else 0)

    def drop_older_logs(self, budget: int) -> None:
        drop_older_logs(self.path, budget, lambda folder: JobFolder(folder).ending())
