"""Resuming a session: answering the calls that a crash left open, and taking up its requests."""

from contextlib import suppress

from hostbus import Call, Postponed, Result, Session, StoreError, ToolError

from . import answers, delivery, records
from .bus import Bus
from .protocol import TOOL_NAME, Envelope, inner_call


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


async def withdraw(bus: Bus, call: Call) -> None:
    """Cancel the request of a cancelled *call*, if it was let go to wait for a person. Its callers cancel any other."""
    if bus.closed or call.parent:  # A step is cancelled with its parent.
        return
    with suppress(ToolError):  # A faulty message asked for nothing, and a cancel that cannot act now is stored.
        if call.tool == TOOL_NAME:
            if Envelope().bind(call.arguments).type == "request" and (work := inner_call(call)).tool in bus.handlers:
                await bus.host.hooks["hostbus_withdraw"].all(session=call.session, call=work)
            return
        record = await bus.find(call.session, call.key or call.id)
        if record and bus.is_orphan(record) and not record.background and record.digest == records.digest_of(call):
            await bus.cancel(call.session, record)


async def resume(bus: Bus, session: Session) -> None:
    """Take over the session's orphans, and wait for those that are not in the background."""
    stored = bus.host.store.look(lambda db: records.live(db, session.number))
    orphans = [record for record in stored if record.preset == bus.host.preset.name and bus.is_orphan(record)]
    for nested in (False, True):  # A recovered handler takes up its own steps.
        group = [record for record in orphans if record.is_nested == nested]
        for run in [await bus.take_over(session, record) for record in group]:
            await run.until(run.is_over_or_in_background)
            if isinstance(run.failure, Postponed | StoreError):
                raise run.failure
