"""What outlives a page: hosts, and the turns and calls that were started here."""

import asyncio
import logging
from collections.abc import Coroutine, Sequence
from pathlib import Path
from typing import Any

from hostbus import HostbusError, Result, Store, describe, new_id
from hostbus_bus import Ledger

from .changes import Changes
from .hosts import Hosts
from .listener import Listener
from .settings import Settings

logger = logging.getLogger("hostbus")
_KEPT_FAULTS = 5


class Console:
    def __init__(
        self, store: Store, ledger: Ledger, preset: str, home: Path, workspace: Path, plugins: Sequence[object]
    ) -> None:
        self.store = store
        self.ledger = ledger
        self.preset = preset
        self.home = home
        self.workspace = workspace
        self.settings = Settings()
        self.changes = Changes(store)
        self.listener = Listener(self.changes)
        self.hosts = Hosts(home, [*plugins, self.listener])
        self.turns: dict[str, asyncio.Task[Any]] = {}  # By session: the one thing that the console does for it.
        self.faults: dict[str, str] = {}
        self.checkup: str | None = None  # What `hostbus doctor` last printed.
        self._tasks: set[asyncio.Task[Any]] = set()

    def start[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        self.changes.announce()
        if task.cancelled():
            return
        if error := task.exception():
            if not isinstance(error, HostbusError):
                logger.error("Work that the console started raised", exc_info=error)
            self.report(describe(error))
        elif isinstance(result := task.result(), Result) and result.error and result.error.code != "CANCELLED":
            self.report(f"{result.error.code}: {result.error.message}")

    def report(self, fault: str) -> None:
        """Show *fault* on every page until it is dismissed."""
        self.faults = dict([*self.faults.items(), (new_id(), fault)][-_KEPT_FAULTS:])

    async def aclose(self) -> None:
        await self.hosts.close()  # First, since cancelling a caller would cancel its job.
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
