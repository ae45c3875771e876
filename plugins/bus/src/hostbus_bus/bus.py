"""The bus: admitting a request, joining it or taking it over, wherever it runs, and waiting for its end."""

import asyncio
import copy
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from sqlite3 import Connection
from typing import Any

import attrs

from hostbus import Call, ConfigError, Host, Job, Postponed, Session, Tool, ToolError, suggest

from . import answers, delivery, neighbours, outcomes, records
from .handlers import Handler
from .pool import Pool
from .protocol import TOOL_NAME, Message, inner_call, work_of
from .records import Record
from .runs import Run
from .settings import Settings

_SWEEP_SECONDS, _SWEEP_ROWS = 60, 500


class Bus(Pool):
    """One host's bus. `Bus.of(host)` finds it."""

    def __init__(self, host: Host, settings: Settings, make_job: Callable[[Bus, Session, str], Job]) -> None:
        super().__init__(host, settings)
        self.handlers: dict[str, Handler] = {}
        self._withdrawals: dict[str, Callable[[], None]] = {}
        self._make_job = make_job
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
                del self.handlers[handler.name], self._withdrawals[handler.name]

        self._withdrawals[handler.name] = unregister
        return unregister

    def replace(self, handler: Handler) -> Callable[[], None]:
        """Offer *handler* in place of the one that has its name."""
        self._withdrawals[handler.name]()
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
            replayed = record is not None and record.ended
            if record:
                _refuse_conflict(record, digest)
                if not replayed:  # The protocol puts these refusals before WAITER_LIMIT.
                    self._check_message(record, message)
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

    def _admit(
        self, call: Call, message: Message, work: Call, handler: Handler | None, bound: Any, digest: bytes
    ) -> Run:
        session, host, parent = call.session, self.host, self.enclosing(call)
        self.refuse_if_full(parent)
        identity = (session.number, message.request_id, work.tool, digest, call.id, message.id or None)
        traits = (int(handler.recovery is not None), handler.variant) if handler else (0, "")
        record = Record(*identity, host.preset.name, str(session.workspace), *traits, host.store.owners.mine)
        run = Run(self, self._make_job(self, session, record.id), record, work, handler, bound)
        self.enter(run, force=False)
        if parent:
            self.lend_slot(parent, run)
        if time.monotonic() >= self._next_sweep:
            self._sweep()
        self.spawn(run.keep(partial(run.admit, call)))
        return run

    def _sweep(self) -> None:
        """Drop expired results, a few at a time, with commits that happen anyway."""

        def sweep(db: Connection) -> None:
            if records.sweep(db, _SWEEP_ROWS) == _SWEEP_ROWS:
                self._next_sweep = 0

        self._next_sweep = time.monotonic() + min(_SWEEP_SECONDS, self.settings.retention_seconds)
        self.host.store.write_soon(sweep)

    def _check_message(self, record: Record, message: Message) -> None:
        store = self.host.store
        if message.id and (refusal := store.look(lambda db: records.note_message(db, record, message, keep=False))):
            raise refusal

    async def _note(self, call: Call, record: Record, message: Message) -> None:
        """Log a call to a known request, with its message. If the request has ended, one commit does it all."""

        def note(db: Connection) -> ToolError | None:
            return records.note_message(db, record, message, keep=True) if message.id else None

        if record.ended:
            self._check_message(record, message)
            call.log_with_result(note)
        elif refusal := await call.log(note):
            raise refusal

    # Looking, waiting and stopping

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

    async def follow(
        self, call: Call, request_id: str, work: Call | None = None, *, to_end: bool, run: Run | None = None
    ) -> Record | None:
        """Wait until the request ends or, unless *to_end*, goes to the background. An orphan is taken over.

        *work* is the handler's call, if it has just passed the policy, and *run* what was just started for it.
        """
        session = call.session
        while True:
            if run := run or self.runs.get((session.number, request_id)):
                if parent := self.enclosing(call, waits_for=run):
                    self.lend_slot(parent, run)
                await run.until(run.is_over if to_end else run.is_over_or_in_background)
                if run.failure:
                    raise run.failure
                if run.admitted:
                    return run.record
            record, run = await self.find(session, request_id), None
            if record is None or record.ended or (work and record.digest != records.digest_of(work)):
                return record
            if self.is_orphan(record):
                run = await self.take_over(session, record, work)
            elif record.background and not to_end:
                return record
            elif record.key not in self.runs:
                await neighbours.watch(self, call, record, to_end=to_end)

    async def cancel(self, session: Session, record: Record) -> None:
        """Cancel a request and its steps, for everyone."""
        if not record.ended and ((run := self.runs.get(record.key)) is None or run.was_taken_over):
            # Orphans are taken over, since only their handlers can stop what they left running outside.
            for request_id in await self.host.store.write(lambda db: records.ask_to_cancel(db, record)):
                if (latest := await self.find(session, request_id)) and self.is_orphan(latest):
                    await self.take_over(session, latest)
        if run := self.runs.get(record.key):
            run.cancel()

    # What a dead or closed host left

    async def take_over(self, session: Session, record: Record, work: Call | None = None) -> Run:
        """Try to become the owner of an orphan. *work* is the handler's call, if that has just passed the policy."""
        handler, bound = self.handlers.get(record.handler), None
        if handler and handler.variant != record.variant:
            handler = None
        authorized, work = work is not None, work or work_of(session, record.call_id)
        if str(session.workspace) != record.workspace:  # The work was asked for there, and must not land elsewhere.
            work = attrs.evolve(work, session=copy.copy(session))
            work.session.workspace = Path(record.workspace)
        parent = await self.find(session, record.parent_id) if record.is_nested and record.state == "queued" else None
        obstacle = outcomes.PARENT_ENDED if parent and parent.ended else None
        if obstacle is None and (record.state == "queued" or (handler.recovery if handler else record.recoverable)):
            if handler is None and not record.cancel_requested:
                wanted = f"{record.variant} handler {record.handler}".strip()
                raise Postponed(
                    "UNKNOWN_HANDLER",
                    f"The request {record.id} was left as it is, because this host has no {wanted}. Take it up from "
                    f"a program that has it, with the preset {record.preset}, or end it: `hostbus jobs cancel`.",
                )
            try:
                bound = handler and self.offered(record.handler).bind(work.arguments)
                if not authorized:
                    await self.host.policy.authorize(work)
            except Postponed:
                raise
            except ToolError as refusal:
                obstacle = outcomes.refused(refusal, had_started=record.state == "running")
        self.refuse_if_closed()
        if not (run := self.runs.get(record.key)):
            run = Run(self, self._make_job(self, work.session, record.id), record, work, handler, bound)
            self.enter(run, force=record.state == "running")  # It had a slot already.
            self.spawn(run.keep(run.claim, obstacle))
        await run.until(run.is_decided)
        if run.failure:
            raise run.failure
        return run


def _refuse_conflict(record: Record, digest: bytes) -> None:
    if record.digest != digest:
        message = f"The id {record.id} was used for another handler or input. New work needs a new id."
        raise ToolError("REQUEST_CONFLICT", message)
