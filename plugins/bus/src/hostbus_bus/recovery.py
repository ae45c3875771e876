"""Taking up what a dead or closed host left in the store."""

import copy
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

from hostbus import Call, Postponed, Result, Session, StoreError, ToolError

from . import answers, delivery, outcomes, records
from .protocol import TOOL_NAME, inner_call, work_of
from .records import Record
from .runs import Run

if TYPE_CHECKING:
    from .bus import Bus


async def take_over(bus: Bus, session: Session, record: Record, work: Call | None = None) -> Run:
    """Try to become the owner of an orphan. *work* is the handler's call, if that has just passed the policy."""
    handler, bound = bus.handlers.get(record.handler), None
    if handler and handler.variant != record.variant:
        handler = None
    authorized, work = work is not None, work or work_of(session, record)
    if str(session.workspace) != record.workspace:  # The work was asked for there, and must not land elsewhere.
        work = attrs.evolve(work, session=copy.copy(session))
        work.session.workspace = Path(record.workspace)
    obstacle = await _unwanted_step(bus, session, record)
    if obstacle is None and (record.state == "queued" or (handler.recovery if handler else record.recoverable)):
        if handler is None and not record.cancel_requested:
            wanted = f"{record.variant} handler {record.handler}".strip()
            raise Postponed(
                "UNKNOWN_HANDLER",
                f"The request {record.id} was left as it is, because this host has no {wanted}. Take "
                f"it up from a program that has it, with the preset {record.preset}, or end it: `hostbus jobs cancel`.",
            )
        try:
            bound = handler and bus.offered(record.handler).bind(work.arguments)
            if not authorized:
                await bus.host.policy.authorize(work)
        except Postponed:
            raise
        except ToolError as refusal:
            obstacle = outcomes.refused(refusal, had_started=record.state == "running")
    bus.refuse_if_closed()
    if not (run := bus.runs.get(record.key)):
        run = bus.enter(record, work, handler, bound, force=record.state == "running")  # It had a slot already.
        bus.spawn(run.keep(run.claim, obstacle))
    await run.until(run.is_decided)
    if run.failure:
        raise run.failure
    return run


async def _unwanted_step(bus: Bus, session: Session, record: Record) -> outcomes.Outcome | None:
    """A step does not start once its parent has ended."""
    if record.state == "queued" and (parent := await bus.find(session, record.parent_id)) and parent.ended:
        return outcomes.Outcome("cancelled", "CANCELLED", "It never started, and the request that wanted it has ended.")
    return None


async def answer_call(bus: Bus, call: Call) -> Result | None:
    """Give a call that a crash left open what it would have had. `None` if it was not a call to the bus."""
    is_message = call.tool == TOOL_NAME
    request_id = call.arguments["requestId"] if is_message else call.key or call.id
    record = await bus.find(call.session, request_id)
    if record is None or not (is_message or record.digest == records.digest_of(call)):
        return None
    if is_message and call.arguments["type"] != "request":
        if call.arguments["type"] == "cancel":
            await bus.cancel(call.session, record)
        return answers.snapshot(await delivery.look(bus, call, request_id))
    if is_message and record.digest != records.digest_of(inner_call(call)):
        return None
    if not record.ended:
        with bus.callers.waiting(call, request_id, limited=False):
            record = await bus.follow(call, request_id, to_end=is_message) or record
    record = await delivery.deliver(bus, call, record, answer_others=False)
    return answers.snapshot(record) if is_message else answers.direct(record)


async def resume(bus: Bus, session: Session) -> None:
    """Take over the session's orphans, and wait for those that are not in the background."""
    stored = bus.host.store.look(lambda db: records.live(db, session.number))
    orphans = [record for record in stored if record.preset == bus.host.preset.name and bus.is_orphan(record)]
    for nested in (False, True):  # A recovered handler takes up its own steps.
        group = [record for record in orphans if record.is_nested == nested]
        for run in [await take_over(bus, session, record) for record in group]:
            await run.until(run.is_over_or_in_background)
            if isinstance(run.failure, Postponed | StoreError):
                raise run.failure
