"""The store: ordered writes that share commits, without ever stalling the event loop on a slow disk."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import attrs

from . import database
from .errors import StoreError
from .owners import Owners
from .threads import in_thread

type Change[T] = Callable[[sqlite3.Connection], T]
"""Runs SQL and nothing else, since it may run in a thread, and again if another change in its transaction raises."""

logger = logging.getLogger("hostbus")
FILE_NAME = "store.sqlite3"
_SLOW_SECONDS = 0.003
_SOON_SECONDS = 0.01
_OWN_FAULTS = (0, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_TOOBIG, sqlite3.SQLITE_MISMATCH)


@attrs.define(eq=False)
class _Write:
    change: Change[Any]
    must_land: bool = False
    on_done: Callable[[], object] | None = None
    done: bool = False
    value: Any = None
    error: Exception | None = None


class Store:
    """One SQLite database under *home*, or in memory if that is `None`. Writes land in the order they were made."""

    def __init__(self, home: Path | None, versions: Mapping[str, int] = frozendict()) -> None:
        self.path = home / FILE_NAME if home else None
        self._loop = asyncio.get_running_loop()
        self._queue: list[_Write] = []
        self._due: asyncio.Handle | None = None
        self._committing: asyncio.Task[None] | None = None
        self._reader: sqlite3.Connection | None = None
        self._slow = False
        self._refusal: StoreError | None = None
        try:
            if home:
                home.mkdir(mode=0o700, parents=True, exist_ok=True)
                if not (home / FILE_NAME).exists():
                    (home / FILE_NAME).touch(mode=0o600)
                elif (home / "owners").exists() and not (home / FILE_NAME).stat().st_size:
                    raise database.damaged(self.path, "it is empty")
            self._db = database.open_database(self.path, dict(versions))
        except (OSError, sqlite3.Error) as error:
            raise database.unusable(self.path, error) from error
        try:
            self.owners = Owners(home / "owners" if home else None)
        except OSError as error:
            self._db.close()
            raise database.unusable(self.path, error) from error
        self._db.create_function("is_alive", 1, self.owners.is_alive)

    def read(self, sql: str, *parameters: object) -> list[sqlite3.Row]:
        """The rows of a query, as last committed."""
        return self.look(lambda db: db.execute(sql, parameters).fetchall())

    def look[T](self, query: Change[T]) -> T:
        """Run *query*, which must not write."""
        if self._refusal:
            raise StoreError(self._refusal.message)
        try:
            if self._committing and not self._reader:
                self._reader = database.connect(self.path)
                self._reader.create_function("is_alive", 1, self.owners.is_alive)
            return database.patiently(partial(query, (self._committing and self._reader) or self._db))
        except sqlite3.Error as error:
            if database.primary_code(error) in _OWN_FAULTS:
                raise
            raise self._failure(error) from error

    async def write[T](self, change: Change[T]) -> T:
        """Make *change*, and return its value once it is on disk. Cancelling the caller does not withdraw it."""
        write = _Write(change)
        self._queue.append(write)
        if self.path is None:
            self._flush()
        else:
            if type(self._due) is not asyncio.Handle:  # Not yet due on this pass of the loop.
                self._cancel_due()
                self._due = self._loop.call_soon(self._flush)
            await asyncio.sleep(0)  # Everything written on this pass shares the commit.
            if not write.done:
                done = asyncio.Event()
                write.on_done = done.set
                await done.wait()
        if write.error:
            raise write.error
        return write.value  # type: ignore[no-any-return]

    def write_soon(self, change: Change[Any], on_saved: Callable[[], object] | None = None) -> None:
        """Make *change* with the next commit, within 10 ms. No later write lands without it."""
        self._queue.append(_Write(change, must_land=True, on_done=on_saved))
        if self._due is None:
            self._due = self._loop.call_later(_SOON_SECONDS, self._flush)

    async def flush(self) -> None:
        """Return once every write so far is on disk."""
        if self._queue or self._committing:
            await self.write(lambda db: None)

    async def migrate(self, name: str, scripts: Sequence[str]) -> None:
        """Bring the tables of *name* up to date. *scripts* are its SQL migrations, oldest first, only ever added to."""
        if self.look(lambda db: database.stored_version(db, name, len(scripts))) < len(scripts):
            await self.write(lambda db: database.apply_migrations(db, name, scripts))

    async def check(self) -> None:
        """Read every page and try a write, or raise `StoreError`. It also clears away dead owners' lock files."""
        self.look(lambda db: database.check_pages(db, self.path, "integrity_check"))
        await self.write(lambda db: db.execute("UPDATE formats SET version = version").rowcount)
        self.owners.forget_dead()

    async def free_space(self) -> None:
        """Give deleted rows' pages back to the file system."""
        await self.write(lambda db: db.executescript("PRAGMA incremental_vacuum"))
        deadline = time.monotonic() + database.BUSY_SECONDS
        while self.read("PRAGMA wal_checkpoint(TRUNCATE)")[0]["busy"]:  # Until then the log has the deleted rows.
            if time.monotonic() > deadline:
                raise StoreError(f"Another program keeps reading {self.path}, so its log still holds what was deleted.")
            await asyncio.sleep(0.005)

    async def aclose(self) -> None:
        try:
            if not self._refusal:
                await self.flush()
        except StoreError as error:
            logger.error("Some writes were not saved: %s", error)
        finally:
            self._refusal = StoreError("The host is closed.")
            self._cancel_due()
            if not self._committing:
                for db in filter(None, (self._reader, self._db)):
                    db.close()
            self.owners.close()

    def _cancel_due(self) -> None:
        if self._due:
            self._due.cancel()
            self._due = None

    def _flush(self) -> None:
        """Commit on the loop while that is quick, since a thread costs a lone request half as much again."""
        self._cancel_due()
        if self._committing or not self._queue:
            return None
        batch, self._queue = self._queue, []
        if self._refusal:
            return self._finish(batch, self._refusal)
        if not self._slow:
            try:
                self._commit(batch)
                return self._finish(batch)
            except sqlite3.Error as error:
                if database.primary_code(error) != sqlite3.SQLITE_BUSY:
                    return self._finish(batch, self._failure(error))
        self._committing = self._loop.create_task(self._commit_in_thread(batch))
        return None

    async def _commit_in_thread(self, batch: list[_Write]) -> None:
        def commit() -> None:
            if self.path:
                database.rewind_log(self._db, self.path)
            database.patiently(partial(self._commit, batch))

        failure = None
        try:
            await in_thread(commit)
        except sqlite3.Error as error:
            failure = self._failure(error)
        self._committing = None
        waiting = bool(self._queue)
        self._finish(batch, failure)
        if waiting:
            self._cancel_due()
            self._due = self._loop.call_soon(self._flush)

    def _commit(self, batch: list[_Write]) -> None:
        """Savepoints would cost a fifth of the throughput, so a change that raises has the others run again."""
        db = self._db
        try:
            while True:
                db.execute("BEGIN IMMEDIATE")
                if self._apply(batch):
                    break
                db.execute("ROLLBACK")
            started = time.perf_counter()
            db.execute("COMMIT")
            self._slow = self.path is not None and time.perf_counter() - started > _SLOW_SECONDS
        finally:
            if db.in_transaction:
                db.execute("ROLLBACK")

    def _apply(self, batch: list[_Write]) -> bool:
        for write in batch:
            if write.error is None:
                try:
                    write.value = write.change(self._db)
                except Exception as error:
                    if database.primary_code(error) not in _OWN_FAULTS:
                        raise
                    write.error = error
                    return False
        return True

    def _finish(self, batch: list[_Write], failure: StoreError | None = None) -> None:
        if failure:
            self._queue[:0] = [write for write in batch if write.must_land and not self._refusal]
        for write in batch:
            if write.must_land and failure:
                continue
            if write.must_land and write.error:
                logger.error("A write was dropped", exc_info=write.error)
            elif failure:
                write.error = StoreError(failure.message)
            write.done = True
            if write.on_done:
                write.on_done()

    def _failure(self, error: sqlite3.Error) -> StoreError:
        failure = database.unusable(self.path, error)
        if database.is_damage(error):
            self._refusal = failure
            database.leave_untouched(self._db)
        return failure
