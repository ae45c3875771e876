"""Taking up what a dead or closed host left in the store."""

from typing import TYPE_CHECKING

from hostbus import Call, Postponed, Result, Session, StoreError, ToolError

from . import answers, outcomes, records
from .protocol import TOOL_NAME, inner_call
from .records import Record
from .runs import Run

if TYPE_CHECKING:
    from .bus import Bus


async def take_over(bus: Bus, session: Session, record: Record, work: Call | None = None) -> Run:
    """Try to become the owner of an orphan. *work* is the handler's call, if that has just passed the policy."""
    handler, bound, obstacle = bus.handlers.get(record.handler), None, None
    if handler is None and record.preset != bus.host.preset.name:
        message = f"This preset has no handler {record.handler}. Take the request up under {record.preset}."
        raise ToolError("UNKNOWN_HANDLER", message)
    authorized, work = work is not None, work or work_of(session, record)
    if record.state == "queued" or (handler and handler.recovery):
        try:
            bound = bus.offered(record.handler).bind(work.arguments)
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


def work_of(session: Session, record: Record) -> Call:
    """The handler's call, rebuilt from the call that brought the request."""
    call = session.logged_call(record.call_id)
    return inner_call(call) if call.tool == TOOL_NAME else call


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
        return answers.snapshot(await bus.look(call, request_id))
    if is_message and record.digest != records.digest_of(inner_call(call)):
        return None
    if not record.ended:
        with bus.callers.waiting(call, request_id, limited=False):
            record = await bus.follow(call, request_id, to_end=is_message) or record
    bus.deliver(call, record)
    return answers.snapshot(record) if is_message else answers.direct(record)


async def resume(bus: Bus, session: Session) -> None:
    """Take over the session's orphans, and wait for those that are not in the background."""
    stored = bus.host.store.look(lambda db: records.live(db, session.number))
    orphans = [record for record in stored if record.preset == bus.host.preset.name and bus.is_orphan(record)]
    for run in [await take_over(bus, session, record) for record in orphans]:
        await run.until(run.is_over_or_in_background)
        if isinstance(run.failure, Postponed | StoreError):
            raise run.failure
