"""The requests that this process owns: their runs, slots and tasks."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from hostbus import Call, Host, Postponed, Session, StoreError, ToolError

from . import records
from .callers import Callers
from .records import Record
from .runs import Run
from .settings import Settings
from .slots import Slots

POLL_SECONDS = 0.1  # Processes have no channel but the store.


class Pool:
    def __init__(self, host: Host, settings: Settings) -> None:
        self.host = host
        self.settings = settings
        self.closed = False
        self.runs: dict[tuple[int, str], Run] = {}  # From admission until the end is on disk.
        self.callers = Callers(self.runs, host.store)
        self.unsaved_progress: set[Run] = set()
        self._live: dict[str, Run] = {}  # By the id of the call that each works for.
        self._slots = Slots(settings.concurrency)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._loop = asyncio.get_running_loop()
        self._ticker: asyncio.TimerHandle | None = None

    async def find(self, session: Session, request_id: str) -> Record | None:
        """A request's record. One that is being admitted is waited for, since it may yet be refused."""
        while run := self.runs.get((session.number, request_id)):
            if run.admitted:
                return run.record
            await run.until(run.is_decided)
        return self.host.store.look(lambda db: records.find(db, session.number, request_id))

    def is_orphan(self, record: Record) -> bool:
        owners = self.host.store.owners
        if record.ended or record.key in self.runs:
            return False
        return record.owner == owners.mine or not owners.is_alive(record.owner)

    def refuse_if_closed(self) -> None:
        if self.closed:
            raise Postponed("CLOSED", "The bus is shutting down. Send this again once it is back.")

    # Capacity

    def refuse_if_full(self, parent: Run | None) -> None:
        """*parent* is the run that would wait for the new one, and may lend it a slot."""
        if len(self._live) >= self.settings.record_limit or (
            self._slots.queued >= self.settings.queue_limit
            and not self._slots.has_room(parent.ticket if parent else None)
        ):
            raise ToolError(
                "BACKPRESSURE", "The bus is full, and nothing started. Send this again when work has ended."
            )

    def enter(self, run: Run, *, force: bool) -> None:
        """Queue *run*. With *force* it gets a slot although none is free."""
        record = run.record
        self.runs[record.key] = self._live[run.work.id] = run
        self._slots.enter(run.ticket, force=force)
        if record.is_nested and (parent := self.runs.get((record.session, record.parent_id))):
            parent.adopt(run)
        if self._ticker is None:
            self._ticker = self._loop.call_later(POLL_SECONDS, self._tick)

    def lend_slot(self, parent: Run, run: Run) -> None:
        self._slots.wait_for(parent.ticket, run.ticket)

    def enclosing(self, call: Call, waits_for: Run | None = None) -> Run | None:
        """The nearest running request that *call* is nested in, or that its session works for."""
        nearest, parent = None, call.parent or call.session.caller
        while parent:
            if run := self._live.get(parent.id):
                if run is waits_for:
                    raise ToolError("INVALID_REQUEST", "A request cannot wait for itself. Use another id.")
                nearest = nearest or run
            parent = parent.parent or parent.session.caller
        return nearest

    def retire(self, run: Run, *, forget: bool) -> None:
        """Free the capacity of a run that has stopped. Once it is forgotten, the store answers for it."""
        if self._live.get(run.work.id) is run:
            del self._live[run.work.id]
            self._slots.leave(run.ticket)
        if forget and self.runs.get(run.record.key) is run:
            del self.runs[run.record.key]

    # Work in the background

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        task = asyncio.Task(coroutine, loop=self._loop, eager_start=True)
        if not task.done() or task.cancelled() or task.exception():
            self._tasks.add(task)
            task.add_done_callback(self._reap)

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._loop.call_exception_handler({"message": "A task of the bus failed", "exception": error})

    def _tick(self) -> None:
        """Send progress to other processes and take their cancels in, for as long as this one has work."""
        self._ticker = self._loop.call_later(POLL_SECONDS, self._tick) if self.runs else None
        store = self.host.store
        while self.unsaved_progress:
            self.unsaved_progress.pop().save_progress()
        with suppress(StoreError):
            for number, session, request_id in store.look(partial(records.poked, owner=store.owners.mine)):
                if run := self.runs.get((session, request_id)):
                    run.cancel()
                store.write_soon(partial(records.unpoke, number=number))
        self.callers.review_abandoned()

    async def close(self) -> None:
        """End within the grace period, whatever handlers, policies and the job service do."""
        self.closed = self._slots.paused = True
        runs = list(self.runs.values())  # Parents come before their steps, so a cancel reaches those first.
        for run in runs:
            run.shut_down()
        with suppress(TimeoutError):
            async with asyncio.timeout(self.settings.grace_seconds + 0.25):
                for run in runs:
                    await run.until(run.is_over)
        for run in runs:
            if not run.over:
                run.abandon()
        for task in self._tasks:
            task.cancel()
        if self._ticker:
            self._ticker.cancel()
