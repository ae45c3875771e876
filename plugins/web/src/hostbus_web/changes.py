"""Learning that a page may be out of date."""

import asyncio
from contextlib import suppress

from hostbus import Store

_TICK_SECONDS = 0.2


class Changes:
    """Other processes have no channel but the store. SQLite counts their commits, and asking it reads no table."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._event = asyncio.Event()

    def announce(self) -> None:
        """Tell of a change that the store does not show."""
        self._event.set()
        self._event = asyncio.Event()

    def mark(self) -> object:
        """A value that is different after any change."""
        return self._event, self._store.read("PRAGMA data_version")[0][0]

    async def after(self, mark: object, timeout: float | None) -> None:
        """Return once something has changed since *mark*, or after *timeout* seconds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self.mark() == mark:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._event.wait(), _TICK_SECONDS)
