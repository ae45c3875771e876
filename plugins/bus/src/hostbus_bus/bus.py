"""The bus: admitting a request or joining it, wherever it runs, and waiting for its end."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from functools import partial
from sqlite3 import Connection
from typing import Any

from hostbus import Call, ConfigError, Host, Postponed, Session, Tool, ToolError, suggest

from . import answers, delivery, records, recovery
from .callers import Callers
from .handlers import Handler
from .jobs import RequestJob
from .neighbours import Neighbours
from .protocol import TOOL_NAME, Message, inner_call
from .records import Record
from .runs import Run
from .settings import Settings
from .slots import Slots

_SWEEP_SECONDS, _SWEEP_ROWS = 60, 500


class Bus:
    """One host's bus. `Bus.of(host)` finds it."""

    def __init__(self, host: Host, settings: Settings) -> None:
        self.host = host
        self.settings = settings
        self.closed = False
        self.handlers: dict[str, Handler] = {}
        self.runs: dict[tuple[int, str], Run] = {}  # From admission until the end is on disk.
        self.neighbours = Neighbours(self)
        self.callers = Callers(self)
        self._live: dict[str, Run] = {}  # By the id of the call that each works for.
        self._withdrawals: dict[str, Callable[[], None]] = {}
        self._slots = Slots(settings.concurrency)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._loop = asyncio.get_running_loop()
        self._next_sweep = 0.0

    @staticmethod
    def of(host: Host) -> Bus:
        if plugin := host.hooks.plugins.get("bus"):
            return plugin.bus  # type: ignore[no-any-return]
        raise ConfigError(f"The preset {host.preset.name} does not switch the plugin `bus` on.")

    def register(self, handler: Handler) -> Callable[[], None]:
        """Offer *handler*. The function returned withdraws it, and touches neither admitted work nor a successor."""
        if not isinstance(handler, Handler):
            raise ConfigError(f"{getattr(handler, 'name', handler)!r} is not a handler; decorate it with @handler")
        handler.check()
        tool = Tool(
            name=handler.name,
            description=handler.description,
            parameters=handler,
            run=partial(self._call_by_name, handler),
            read_only=handler.read_only,
            exclusive=handler.exclusive,
            durable=True,
        )
        remove_tool = self.host.tools.add(tool)
        self.handlers[handler.name] = handler

        def unregister() -> None:
            if self.host.tools.registered(handler.name) is tool:
                remove_tool()
                del self.handlers[handler.name]

        self._withdrawals[handler.name] = unregister
        return unregister

    def replace(self, handler: Handler) -> Callable[[], None]:
        """Offer *handler* in place of the one that has its name."""
        self._withdrawals.pop(handler.name)()
        return self.register(handler)

    def offered(self, name: str) -> Handler:
        """The handler *name*, if the preset allows it."""
        if name not in self.handlers:
            known = [each for each in self.handlers if self.host.tools.get(each)]
            raise ToolError("UNKNOWN_HANDLER", f"There is no handler {name[:128]!r}; {suggest('', known)}")
        if self.host.tools.get(name) is None:
            raise self.host.tools.refusal(name)
        return self.handlers[name]

    # The two ways in

    async def _call_by_name(self, handler: Handler, call: Call, bound: Any) -> Any:
        message = Message("", call.key or call.id, "request")
        return answers.direct(*await self._request(call, message, call, handler, bound))

    async def receive(self, call: Call, message: Message, on_accepted: Callable[[Record], object] | None = None) -> Any:
        """Answer a message of the protocol."""
        if call.key and not call.parent:
            raise ToolError("INVALID_ID", f"{TOOL_NAME} takes no key: the message's requestId is its key.")
        known = await self.find(call.session, message.request_id)
        if message.type != "request":
            if known is None:
                raise ToolError("NOT_FOUND", f"This session has no request {message.request_id}. Send it first.")
            await self._note(call, known, message)
            if message.type == "cancel":
                await self.cancel(call.session, known)
            return answers.snapshot(await delivery.look(self, call, message.request_id))
        work = inner_call(call)
        handler = bound = None
        if known:
            _refuse_conflict(known, records.digest_of(work))
        if not known or work.tool in self.handlers:  # Admitted work outlives its handler's registration.
            handler = self.offered(work.tool)
            bound = handler.bind(work.arguments)
        await self.host.policy.authorize(work)
        return answers.snapshot(*await self._request(call, message, work, handler, bound, on_accepted))

    async def _request(
        self,
        call: Call,
        message: Message,
        work: Call,
        handler: Handler | None,
        bound: Any,
        on_accepted: Callable[[Record], object] | None = None,
    ) -> tuple[Record, bool]:
        """Return the request's record once it has ended, and whether it had ended before this call."""
        session, digest = call.session, records.digest_of(work)
        while True:
            record = await self.find(session, message.request_id)
            self.refuse_if_closed()
            if record:
                _refuse_conflict(record, digest)
                if refusal := self._check_message(record, message):
                    raise refusal
            replayed = record is not None and record.ended
            with self.callers.waiting(call, message.request_id, limited=not replayed, cancels=call.wait is None):
                run = None
                if record:
                    await self._note(call, record, message)
                else:
                    run = self._admit(call, message, work, handler, bound, digest)
                    run.handed_out = call.wait is not None
                    if on_accepted or run.handed_out:
                        await run.until(run.is_decided)
                    record = run.record
                if on_accepted and record.number:
                    on_accepted(record)
                if not replayed:
                    following = self.follow(call, message.request_id, work, to_end=bool(message.id), run=run)
                    record = await (following if call.wait is None else self._within(call, message, following))
            if record and record.digest == digest:  # Otherwise another process took the key first.
                break
        return await delivery.deliver(self, call, record), replayed

    async def _within(self, call: Call, message: Message, following: Awaitable[Record | None]) -> Record | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(call.wait):
                return await following
        return await self.find(call.session, message.request_id)

    def key_for(self, session: Session, handler: str, arguments: Mapping[str, Any]) -> tuple[str, bool]:
        """For callers that send no keys: one under which identical calls share a run until its result is delivered.

        Also returns whether that run exists. Every process arrives at the same key, so they cannot race.
        """
        stem = records.digest_of_input(handler, arguments).hex()[:12]
        count, delivered = self.host.store.look(lambda db: records.last_with_stem(db, session.number, stem))
        key = f"{stem}.{count + delivered}"
        return key, not delivered or (session.number, key) in self.runs

    def pending(self, session: Session, limit: int = 100) -> list[dict[str, Any]]:
        """The session's newest requests that have not ended, or whose result nobody has had. It delivers nothing."""
        found = self.host.store.look(lambda db: records.undelivered(db, session.number, limit))
        return [answers.listing(record) for record in found]

    def refuse_if_closed(self) -> None:
        if self.closed:
            raise Postponed("CLOSED", "The bus is shutting down. Send this again once it is back.")

    def _admit(
        self, call: Call, message: Message, work: Call, handler: Handler | None, bound: Any, digest: bytes
    ) -> Run:
        parent = self._enclosing(call)
        if len(self._live) >= self.settings.record_limit or (
            self._slots.queued >= self.settings.queue_limit
            and not self._slots.has_room(parent.ticket if parent else None)
        ):
            raise ToolError(
                "BACKPRESSURE", "The bus is full, and nothing started. Send this again when work has ended."
            )
        session, host = call.session, self.host
        identity = (session.number, message.request_id, work.tool, digest, call.id, message.id or None)
        traits = (int(handler.recovery is not None), handler.variant) if handler else (0, "")
        record = Record(*identity, host.preset.name, str(session.workspace), *traits, host.store.owners.mine)
        run = self.enter(record, work, handler, bound, force=False)
        if parent:
            self._slots.wait_for(parent.ticket, run.ticket)
        self._sweep()
        self.spawn(run.keep(partial(run.admit, call)))
        return run

    def enter(self, record: Record, work: Call, handler: Handler | None, bound: Any, *, force: bool) -> Run:
        run = Run(self, RequestJob(self, work.session, record.id), record, work, handler, bound)
        self.runs[record.key] = self._live[work.id] = run
        self._slots.enter(run.ticket, force=force)
        if record.is_nested and (parent := self.runs.get((record.session, record.parent_id))):
            parent.adopt(run)
        self.neighbours.keep_in_touch()
        return run

    def retire(self, run: Run, *, forget: bool) -> None:
        """Free the capacity of a run that has stopped. Once it is forgotten, the store answers for it."""
        if self._live.get(run.work.id) is run:
            del self._live[run.work.id]
            self._slots.leave(run.ticket)
        if forget and self.runs.get(run.record.key) is run:
            del self.runs[run.record.key]

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        task = asyncio.Task(coroutine, loop=self._loop, eager_start=True)
        if not task.done() or task.cancelled() or task.exception():
            self._tasks.add(task)
            task.add_done_callback(self._reap)

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._loop.call_exception_handler({"message": "A task of the bus failed", "exception": error})

    # Looking and waiting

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

    def _check_message(self, record: Record, message: Message) -> ToolError | None:
        if not message.id:
            return None
        return self.host.store.look(lambda db: records.note_message(db, record, message.id, message.type, keep=False))

    async def _note(self, call: Call, record: Record, message: Message) -> None:
        """Log a call to a known request, with its message. If the request has ended, one commit does it all."""

        def note(db: Connection) -> ToolError | None:
            return records.note_message(db, record, message.id, message.type, keep=True) if message.id else None

        if not record.ended:
            refusal = await call.log(note)
        elif not (refusal := self._check_message(record, message)):
            call.log_with_result(note)
        if refusal:
            raise refusal

    async def follow(
        self, call: Call, request_id: str, work: Call | None = None, *, to_end: bool, run: Run | None = None
    ) -> Record | None:
        """Wait until the request ends or, unless *to_end*, goes to the background. An orphan is taken over.

        *work* is the handler's call, if it has just passed the policy, and *run* what was just started for it.
        """
        session = call.session
        while True:
            if run := run or self.runs.get((session.number, request_id)):
                if parent := self._enclosing(call, waits_for=run):
                    self._slots.wait_for(parent.ticket, run.ticket)
                await run.until(run.is_over if to_end else run.is_over_or_in_background)
                if run.failure:
                    raise run.failure
                if run.admitted:
                    return run.record
            record, run = await self.find(session, request_id), None
            if record is None or record.ended or (work and record.digest != records.digest_of(work)):
                return record
            if self.is_orphan(record):
                run = await recovery.take_over(self, session, record, work)
            elif record.background and not to_end:
                return record
            elif record.key not in self.runs:
                await self.neighbours.watch(call, record, to_end=to_end)

    def _enclosing(self, call: Call, waits_for: Run | None = None) -> Run | None:
        """The nearest running request that *call* is nested in, or that its session works for."""
        nearest, parent = None, call.parent or call.session.caller
        while parent:
            if run := self._live.get(parent.id):
                if run is waits_for:
                    raise ToolError("INVALID_REQUEST", "A request cannot wait for itself. Use another id.")
                nearest = nearest or run
            parent = parent.parent or parent.session.caller
        return nearest

    # Stopping

    async def cancel(self, session: Session, record: Record) -> None:
        """Cancel a request and its steps, for everyone."""
        if not record.ended and ((run := self.runs.get(record.key)) is None or run.was_taken_over):
            # Orphans are taken over, since only their handlers can stop what they left running outside.
            for request_id in await self.host.store.write(lambda db: records.ask_to_cancel(db, record)):
                if (latest := await self.find(session, request_id)) and self.is_orphan(latest):
                    await recovery.take_over(self, session, latest)
        if run := self.runs.get(record.key):
            run.cancel()

    def _sweep(self) -> None:
        """Drop expired results, a few at a time, with commits that happen anyway."""

        def sweep(db: Connection) -> None:
            if records.sweep(db, _SWEEP_ROWS) == _SWEEP_ROWS:
                self._next_sweep = 0

        if (now := time.monotonic()) >= self._next_sweep:
            self._next_sweep = now + min(_SWEEP_SECONDS, self.settings.retention_seconds)
            self.host.store.write_soon(sweep)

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
        self.neighbours.close()


def _refuse_conflict(record: Record, digest: bytes) -> None:
    if record.digest != digest:
        message = f"The id {record.id} was used for another handler or input. New work needs a new id."
        raise ToolError("REQUEST_CONFLICT", message)
