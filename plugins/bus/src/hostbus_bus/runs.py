"""The life of a request in the process that owns it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from sqlite3 import Connection
from typing import Any, Protocol

from hostbus import Call, Host, HostbusError, Job, Postponed, Progress, StoreError, ToolError, describe
from hostbus.strict_json import freeze, loads, well_formed

from . import outcomes, records
from .context import Context
from .events import event
from .handlers import Handler, Step
from .outcomes import Outcome
from .records import Record
from .settings import Settings
from .slots import Ticket

logger = logging.getLogger("hostbus.bus")
JOB_WAIT_SECONDS = 60
_REMOVE_TRIES, _REMOVE_PAUSE = 20, 0.01


class Holder(Protocol):
    """What a run needs of the pool that it is in."""

    host: Host
    settings: Settings
    closed: bool
    unsaved_progress: set[Run]

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> None: ...
    def retire(self, run: Run, *, forget: bool) -> None: ...


class Run:
    """The pool owns its two tasks: `keep` deals with the job service, and `_work` with the handler."""

    def __init__(self, pool: Holder, job: Job, record: Record, work: Call, handler: Handler | None, bound: Any) -> None:
        self.record = record
        self.work = work
        self.session = work.session
        self.job = job
        self.ticket = Ticket(record.session, self._wake)
        self.admitted = False
        self.over = False  # Callers may go: with the record if it has ended, else with `failure`, else to look again.
        self.failure: HostbusError | None = None
        self.handed_out = False  # Someone has its job id, and may come back for it.
        self.was_taken_over = False
        self._steps: set[Run] | None = None  # Those that are live.
        self._parent: Run | None = None
        self._pool = pool
        self._store = pool.host.store
        self._handler = handler
        self._bound = bound
        self._recovering = False
        self._released = False  # Left in the store, unfinished, for a later host.
        self._saved = False
        self._step: Step | None = None  # Set once the handler has been entered.
        self._in_handler: asyncio.Task[Any] | None = None
        self._grace: asyncio.TimerHandle | None = None
        self._sleepers: list[tuple[Callable[[], object], asyncio.Future[None]]] = []

    async def until(self, condition: Callable[[], object]) -> None:
        if not condition():
            sleeper = (condition, asyncio.get_running_loop().create_future())
            self._sleepers.append(sleeper)
            try:
                await sleeper[1]
            finally:
                self._sleepers.remove(sleeper)

    def _wake(self) -> None:
        for condition, future in self._sleepers:
            if not future.done() and condition():
                future.set_result(None)

    def stopped(self) -> bool:
        return self._released or self.record.finished is not None

    def is_decided(self) -> bool:
        return self.admitted or self.over

    def is_over(self) -> bool:
        return self.over

    def is_over_or_in_background(self) -> bool:
        return self.over or (self.admitted and bool(self.record.background))

    def needs_a_caller(self) -> bool:
        """Whether it is cancelled when the last of its callers leaves."""
        return not (self.stopped() or self.over or self.record.background or self.handed_out or self._pool.closed)

    # Admission and the job service

    async def admit(self, call: Call) -> bool:
        """Log *call*, the admission and, if a slot is free, the start, in one commit."""
        record = self.record
        started = time.time() if self.ticket.granted else None
        number = await call.log(lambda db: records.admit(db, record, started))
        if number is None:
            return False
        record.number = number
        self._emit("accepted")
        if started:
            self._note_start(started)
        return True

    async def claim(self) -> bool:
        stale, mine = self.record, self._store.owners.mine
        record = await self._store.write(lambda db: records.claim(db, stale, mine))
        if record is None:
            return False
        record.cancel_requested |= stale.cancel_requested
        self.record, self._recovering = record, record.state == "running"
        self.was_taken_over = True
        return True

    async def keep(self, take: Callable[[], Awaitable[bool]], obstacle: Outcome | None = None) -> None:
        """Start the job, *take* the request, wait for it and remove the job. An *obstacle* ends it without work."""
        try:
            await self._start_job()
            try:
                if await take():
                    self.admitted = True
                    self._wake()
                    self._pool.spawn(self._work(obstacle))
                    await self._wait_for_job()
            finally:
                await self._remove_job()
        except HostbusError as error:
            self.failure = error
        except Exception as error:
            logger.exception("The request %s could not be admitted", self.record.id)
            self.failure = ToolError("STORE_UNAVAILABLE", f"The request could not be stored: {describe(error)}")
        finally:
            self.over = True
            if self._parent and self._parent._steps:
                self._parent._steps.discard(self)
            self._pool.retire(self, forget=self._saved or not self.record.ended)
            self._wake()

    def _ask_service(self, hook: str, **arguments: Any) -> Coroutine[Any, Any, Any]:
        return self._pool.host.hooks[hook].first(job=self.job, **arguments)

    async def _start_job(self) -> None:
        try:
            if not await self._ask_service("hostbus_job_start"):
                raise ToolError("", "no job service took it on")
        except Exception as error:
            message = f"Nothing started, and the same request can be sent again: {describe(error)}"
            raise ToolError("HOST_JOB_UNAVAILABLE", message) from error

    async def _wait_for_job(self) -> None:
        try:
            while await self._ask_service("hostbus_job_wait", timeout=JOB_WAIT_SECONDS) is False and not self.stopped():
                await asyncio.sleep(0)
        except Exception as error:
            self._blame_service(error)
        await self.until(self.stopped)

    async def _remove_job(self) -> None:
        for tries_left in reversed(range(_REMOVE_TRIES)):
            try:
                await self._ask_service("hostbus_job_remove")
                return
            except Exception as error:
                if tries_left:
                    await asyncio.sleep(_REMOVE_PAUSE)
                elif self.admitted:
                    self._blame_service(error)

    def _blame_service(self, error: Exception) -> None:
        code = error.code if isinstance(error, HostbusError) else "JOB_SERVICE_FAILED"
        advice = f"The work was not affected: ask for its `result`, or call job_output, with the id {self.record.id}."
        self.failure = self.failure or ToolError(code, f"The job service failed ({describe(error)}). {advice}")

    # The handler

    async def _work(self, obstacle: Outcome | None) -> None:
        record = self.record
        if self._pool.closed and not record.cancel_requested:
            return self.release()
        if obstacle := obstacle or self._obstacle():
            return self._end(obstacle)
        if record.state == "queued" and not await self._leave_queue():
            return None
        assert self._handler
        step = self._step = (self._recovering and self._handler.recovery) or self._handler.work
        self._in_handler = asyncio.current_task()
        if record.cancel_requested:  # Recovered only to be stopped.
            asyncio.get_running_loop().call_soon(self._interrupt)
        limit = self._pool.settings.result_bytes
        try:
            outcome = outcomes.returned(await step.start(Context(self), self._bound), limit)
        except GeneratorExit, KeyboardInterrupt:
            raise
        except BaseException as error:
            if self._pool.closed and not record.cancel_requested:
                return self.release()
            if isinstance(error, Postponed) and self._handler.recovery and not record.cancel_requested:
                return self.release(error)  # It waits for a person, and is recovered when it is next asked for.
            in_recover = step is not self._handler.work
            outcome = outcomes.raised(error, record.id, after_cancel=record.cancel_requested, in_recover=in_recover)
        finally:
            self._in_handler = None
            if self._grace:
                self._grace.cancel()
        if outcome.state == "cancelled" and not await self._steps_have_stopped():
            outcome = outcomes.STEP_NOT_STOPPED
        if not self.stopped():
            outcome = await outcomes.screened(outcome, self.work, limit)
            record.screened_by = self._pool.host.policy.screens
            self._end(outcome)
        return None

    async def _steps_have_stopped(self) -> bool:
        """Each has its own grace period, so this ends."""
        for step in list(self._steps or ()):
            if step.record.cancel_requested:
                await step.until(step.is_over)
        return not self.work.entry.left_running

    def adopt(self, step: Run) -> None:
        self._steps = self._steps or set()
        self._steps.add(step)
        step._parent = self

    def _obstacle(self) -> Outcome | None:
        record, handler = self.record, self._handler
        if not self._recovering:
            return outcomes.NEVER_STARTED if record.cancel_requested else None
        if handler is None or handler.recovery is None:
            return outcomes.interrupted("its handler cannot recover")
        if handler.recovery is handler.work and record.cancel_requested:
            return outcomes.interrupted("it has been cancelled since")
        if handler.recovery_limit is not None and record.recoveries > handler.recovery_limit:
            return outcomes.interrupted(f"again during each of {handler.recovery_limit} recoveries")
        return None

    async def _leave_queue(self) -> bool:
        await self.until(lambda: self.ticket.granted or self.stopped())
        if self.stopped():
            return False
        started, sequence = time.time(), self.record.sequence + 1
        try:
            if not await self._store.write(self._change(state="running", started=started, sequence=sequence)):
                self.cancel()  # Another process did.
        except StoreError as error:
            self.release(error)
        if not self.stopped():
            self._note_start(started)
        return not self.stopped()

    def _note_start(self, started: float) -> None:
        self.record.state, self.record.started = "running", started
        self._emit("started")

    def _change(self, **columns: Any) -> Callable[[Connection], bool]:
        record = self.record
        return lambda db: records.update(db, record, **columns)

    def _end(self, outcome: Outcome) -> None:
        """The write rides with the caller's result, and no answer can be logged ahead of it."""
        if self.stopped():
            return
        record = self.record
        record.state, record.finished, record.sequence = outcome.state, time.time(), record.sequence + 1
        record.result, record.error, record.message = outcome.result, outcome.error, outcome.message
        record.traceback = outcome.traceback
        if outcome.error == "CANCELLATION_UNCONFIRMED":
            self.work.note_left_running()
        self._store.write_soon(lambda db: records.end(db, record), self._on_saved)
        if record.background:
            text = f"[Background job {record.id} ({record.handler}) has ended: {record.state}. job_output has more.]"
            self._store.write_soon(self.session.log.add_notice(record.topic, text))
        self._pool.retire(self, forget=False)
        self._wake()

    def _on_saved(self) -> None:
        self._saved, record = True, self.record
        if observers := self._pool.host.observers:
            payload: dict[str, Any] = {"error": record.error} if record.error else {}
            with suppress(ToolError):  # Too deep or too large to freeze: an observer can ask for it.
                payload |= {"result": freeze(loads(record.result))} if record.result else {}
            observers.emit(event(self.session.id, record, record.sequence, record.state, **payload))
        self._pool.retire(self, forget=self.over)

    def _emit(self, kind: str, **payload: Any) -> None:
        self.record.sequence += 1
        if observers := self._pool.host.observers:
            observers.emit(event(self.session.id, self.record, self.record.sequence, kind, **payload))

    # What the handler can ask

    def require_live(self) -> None:
        if self.stopped():
            raise asyncio.CancelledError("the request has ended, or its host has closed")

    def require_open_host(self) -> None:
        if self._pool.closed:
            raise asyncio.CancelledError("the host is shutting down")

    def report_progress(self, percent: float, text: str) -> None:
        record = self.record
        if isinstance(percent, bool) or not isinstance(percent, int | float) or self.stopped():
            return
        percent, text = int(percent) if percent % 1 == 0 else float(percent), well_formed(str(text)[:500])
        if (record.progress or 0) <= percent <= 100 and (percent, text) != (record.progress, record.progress_text):
            record.progress, record.progress_text = percent, text
            self._emit("progress", progress=percent, text=text)
            self._pool.host.observers.emit(Progress(self.work, record.id, percent, text))
            self._pool.unsaved_progress.add(self)

    def save_progress(self) -> None:
        if not self.stopped():
            percent, text, sequence = self.record.progress, self.record.progress_text, self.record.sequence
            self._store.write_soon(self._change(progress=percent, progress_text=text, sequence=sequence))

    async def save_checkpoint(self, text: str) -> None:
        self.require_live()
        await self._store.write(self._change(checkpoint=text, sequence=self.record.sequence))
        self.record.checkpoint = text

    async def to_background(self) -> None:
        self.require_live()
        self.record.background = 1
        self._store.write_soon(self._change(background=1))
        self._wake()

    # Stopping

    def cancel(self) -> None:
        record = self.record
        if self.stopped() or record.cancel_requested:
            return
        record.cancel_requested = True
        for step in list(self._steps or ()):
            if not step.record.background:
                step.cancel()
        if not self.admitted:
            return  # `_work` will see it.
        self._emit("cancel_requested")
        if self._step is None:
            self._end(outcomes.NEVER_STARTED)
        else:
            self._store.write_soon(self._change(cancel_requested=1, sequence=record.sequence))
            self._interrupt()

    def shut_down(self) -> None:
        """Keep queued work, let go of work that can be recovered, and cancel the rest."""
        if self.stopped() or not self.admitted or self.record.cancel_requested:
            return
        if self._step is None:
            self.release()
        elif self._handler and self._handler.recovery:
            self._interrupt()
        else:
            self.cancel()

    def _interrupt(self) -> None:
        if self._in_handler and self._step:
            if self._step.interruptible:
                self._in_handler.cancel()
            if self._grace is None:
                self._grace = asyncio.get_running_loop().call_later(self._pool.settings.grace_seconds, self._give_up)

    def _give_up(self) -> None:
        if self.record.cancel_requested:
            self._end(outcomes.OUTLASTED_GRACE)
        else:
            self.release()

    def release(self, why: HostbusError | None = None) -> None:
        """Leave the request in the store. This is no crash, so it does not count against its recoveries."""
        if self.stopped():
            return
        never_ran = self._step is None and not self._recovering
        columns = {"state": "queued", "started": None} if never_ran else {"recoveries": 0}
        if self.admitted:  # Until then the row is somebody else's, or not there.
            self.save_progress()
            self._store.write_soon(self._change(owner=None, **columns))
        self._released = True
        advice = "Send it again with the same id, or call job_wait, to take it up."
        self.failure = why or Postponed("CLOSED", f"The host shut down, and kept request {self.record.id}. {advice}")
        self._pool.retire(self, forget=False)
        self._wake()

    def abandon(self) -> None:
        """Let the callers go, although the job service or a policy has not answered."""
        self.release()
        self.over = True
        self._wake()
