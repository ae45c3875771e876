"""Handing a request's record to a call."""

import attrs

from hostbus import Call, ToolError

from . import outcomes, records
from .pool import Pool
from .protocol import work_of
from .records import Record


async def look(pool: Pool, call: Call, request_id: str) -> Record:
    """The record as it is now, for the answer to *call*."""
    record = await pool.find(call.session, request_id)
    if record is None:
        raise ToolError("NOT_FOUND", f"The request {request_id} has been deleted with its session.")
    if pool.is_orphan(record):
        advice = "No host is working on it. Send the request again, or call job_wait, to take it up."
        return attrs.evolve(record, message=advice)
    return await deliver(pool, call, record)


async def deliver(pool: Pool, call: Call, record: Record, *, answer_others: bool = True) -> Record:
    """Return *record* as *call* may see it. The receipt goes into the transaction that logs that call's result."""
    if not record.ended:
        return record
    session = call.session
    if not record.delivered:
        call.log_with_result(lambda db: records.write_receipt(db, record, pool.settings.retention_seconds))
        if record.background:
            call.log_with_result(session.log.drop_notice(record.topic))
        if answer_others and record.call_id != call.id:  # Its earlier callers may have died, with their calls open.
            for row in session.log.open_calls():
                if row["id"] == record.call_id or row["key"] == record.id:
                    await session.answer_open_call(row["id"])
    if not pool.host.policy.has_screens_beyond(record.screened_by) or not (record.result or record.message):
        return record
    stored = outcomes.Outcome(record.state, record.error, record.message, record.result)
    work = work_of(session, record.call_id)
    shown = await outcomes.screened(stored, work, pool.settings.result_bytes, record.screened_by)
    return attrs.evolve(record, error=shown.error, message=shown.message, result=shown.result)
