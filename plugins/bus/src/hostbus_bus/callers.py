"""Who waits for each request. A caller that is cancelled only leaves, and the last to leave cancels the request."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from hostbus import Call, Store, StoreError, ToolError

from . import records
from .protocol import MAX_WAITERS
from .records import Record
from .runs import Run


class Callers:
    def __init__(self, runs: Mapping[tuple[int, str], Run], store: Store) -> None:
        self._runs = runs
        self._store = store
        self._counts: dict[tuple[int, str], int] = {}
        self._abandoned: set[Run] = set()

    def count(self, record: Record) -> int:
        return self._counts.get(record.key, 0)

    @contextmanager
    def waiting(self, call: Call, request_id: str, *, limited: bool = True, cancels: bool = True) -> Iterator[None]:
        key = (call.session.number, request_id)
        count = self._counts.get(key, 0)
        if limited and count >= MAX_WAITERS:
            raise ToolError("WAITER_LIMIT", f"{MAX_WAITERS} callers already wait for this request. Ask for it later.")
        self._counts[key] = count + 1
        if not cancels and (run := self._runs.get(key)):
            run.handed_out = True
        try:
            yield
        except asyncio.CancelledError as cancelled:
            cancelled.add_note(f"job_wait with the id {request_id} tells whether its work stopped.")
            if cancels and (run := self._runs.get(key)):
                self._abandoned.add(run)
            raise
        finally:
            self._counts[key] -= 1
            if not self._counts[key]:
                del self._counts[key]
                if self._abandoned and (run := self._runs.get(key)) in self._abandoned:
                    self._review(run)

    def review_abandoned(self) -> None:
        """The last caller may have been one in another process."""
        for run in list(self._abandoned):
            self._review(run)

    def _review(self, run: Run) -> None:
        if not run.needs_a_caller():
            self._abandoned.remove(run)
        elif not self.count(run.record) and not self._has_live_guest(run.record):
            self._abandoned.remove(run)
            run.cancel()

    def _has_live_guest(self, record: Record) -> bool:
        owners = self._store.owners
        with suppress(StoreError):
            guests = self._store.look(lambda db: records.guests(db, record))
            return any(owner != owners.mine and owners.is_alive(owner) for owner in guests)
        return False
