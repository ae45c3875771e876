"""Who waits for each request. A caller that is cancelled only leaves, and the last to leave cancels the request."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from hostbus import Call, ToolError

from .protocol import MAX_WAITERS
from .records import Record
from .runs import Run

if TYPE_CHECKING:
    from .bus import Bus


class Callers:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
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
        if not cancels and (run := self._bus.runs.get(key)):
            run.handed_out = True
        try:
            yield
        except asyncio.CancelledError as cancelled:
            cancelled.add_note(f"job_wait with the id {request_id} tells whether its work stopped.")
            if cancels and (run := self._bus.runs.get(key)):
                self._abandoned.add(run)
            raise
        finally:
            self._counts[key] -= 1
            if not self._counts[key]:
                del self._counts[key]
                if self._abandoned and (run := self._bus.runs.get(key)) in self._abandoned:
                    self._review(run)

    def review_abandoned(self) -> None:
        """The last caller may have been one in another process."""
        for run in list(self._abandoned):
            self._review(run)

    def _review(self, run: Run) -> None:
        if run.stopped() or run.over or run.record.background or run.handed_out or self._bus.closed:
            self._abandoned.remove(run)
        elif not self.count(run.record) and not self._bus.neighbours.wait_for(run.record):
            self._abandoned.remove(run)
            run.cancel()
