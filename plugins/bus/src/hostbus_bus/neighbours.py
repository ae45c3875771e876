"""Other processes on the same store. They have no channel but the store, so the program polls it."""

import asyncio
from contextlib import suppress
from functools import partial
from sqlite3 import Connection
from typing import TYPE_CHECKING

from hostbus import Call, Progress, StoreError

from .records import Record
from .runs import Run

if TYPE_CHECKING:
    from .bus import Bus

_TICK_SECONDS = 0.1


class Neighbours:
    def __init__(self, bus: Bus) -> None:
        self.unsaved_progress: set[Run] = set()
        self._bus = bus
        self._store = bus.host.store
        self._ticker: asyncio.TimerHandle | None = None

    def keep_in_touch(self) -> None:
        """Send progress out and take cancels in, for as long as this process has work."""
        if self._ticker is None:
            self._ticker = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)

    def close(self) -> None:
        if self._ticker:
            self._ticker.cancel()

    def _tick(self) -> None:
        self._ticker = None
        if self._bus.runs:
            self.keep_in_touch()
        while self.unsaved_progress:
            self.unsaved_progress.pop().save_progress()
        with suppress(StoreError):
            sql = "SELECT number, session, id FROM bus_requests WHERE poked AND owner = ?"
            for number, session, request_id in self._store.read(sql, self._store.owners.mine):
                if run := self._bus.runs.get((session, request_id)):
                    run.cancel()
                self._store.write_soon(partial(_unpoke, number))
        self._bus.callers.review_abandoned()

    def wait_for(self, record: Record) -> bool:
        """Whether a live neighbour is waiting for this request of ours."""
        owners = self._store.owners
        with suppress(StoreError):
            guests = self._store.read("SELECT owner FROM bus_guests WHERE request = ?", record.number)
            return any(owner != owners.mine and owners.is_alive(owner) for (owner,) in guests)
        return False

    async def watch(self, call: Call, record: Record, *, to_end: bool) -> None:
        """Wait on a request that a neighbour runs, until it ends, loses its owner or goes to the background."""
        bus, guest = self._bus, (record.number, self._store.owners.mine)
        pause, shown = 0.001, None
        try:
            await self._store.write(
                lambda db: db.execute("INSERT OR IGNORE INTO bus_guests VALUES (?, ?)", guest).rowcount
            )
            while not (record.ended or bus.is_orphan(record) or (record.background and not to_end)):
                if record.progress is not None and shown != (record.progress, record.progress_text):
                    shown = (record.progress, record.progress_text)
                    bus.host.observers.emit(Progress(call, record.id, *shown))
                await asyncio.sleep(pause := min(2 * pause, _TICK_SECONDS))
                bus.refuse_if_closed()
                latest = await bus.find(call.session, record.id)
                if latest is None or record.key in bus.runs:
                    return
                record = latest
        finally:
            if bus.callers.count(record) <= 1:
                self._store.write_soon(partial(_leave, guest))


def _unpoke(number: int, db: Connection) -> None:
    db.execute("UPDATE bus_requests SET poked = 0 WHERE number = ?", (number,))


def _leave(guest: tuple[int, str], db: Connection) -> None:
    db.execute("DELETE FROM bus_guests WHERE request = ? AND owner = ?", guest)
