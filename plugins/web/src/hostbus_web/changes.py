"""Learning that a page may be out of date."""

import asyncio
from contextlib import suppress

from hostbus import Store

_TICK_SECONDS = 0.3


class Changes:
    """Other processes have no channel but the store. SQLite counts their commits, and asking it reads no table.

    One timer asks for all pages, and only while one is open.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._event = asyncio.Event()
        self._commits: int | None = None
        self._waiting = 0
        self._timer: asyncio.TimerHandle | None = None

    def announce(self) -> None:
        """Tell of a change that the store does not show."""
        self._event.set()
        self._event = asyncio.Event()

    def mark(self) -> asyncio.Event:
        """An event that the next change sets."""
        if (commits := self._store.read("PRAGMA data_version")[0][0]) != self._commits:
            self._commits = commits
            self.announce()
        return self._event

    async def after(self, mark: asyncio.Event, timeout: float | None) -> None:
        """Return once something has changed since *mark*, or after *timeout* seconds."""
        self._waiting += 1
        try:
            if self._timer is None:
                self._tick()
            with suppress(TimeoutError):
                await asyncio.wait_for(mark.wait(), timeout)
        finally:
            self._waiting -= 1

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick) if self._waiting else None
        if self._timer:
            self.mark()
