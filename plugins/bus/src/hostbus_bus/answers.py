"""A request's record, in the three shapes that callers get."""

from typing import Any

from hostbus import Failure, Result, iso_time
from hostbus.strict_json import loads

from .records import Record

_EXPIRED = "The work ended, but its result is no longer kept. It was not run again; new work needs a new id."


def _explanation(record: Record) -> str | None:
    message = _EXPIRED if record.error == "RESULT_EXPIRED" else record.message
    if record.resolution:
        resolution = loads(record.resolution)
        return f"{message} An operator has since recorded: {resolution['outcome']}. {resolution['note']}".rstrip()
    return message


def _outcome(record: Record) -> dict[str, Any]:
    fields = {"progress": record.progress, "error": record.error, "message": _explanation(record)}
    outcome: dict[str, Any] = {name: value for name, value in fields.items() if value is not None}
    if record.result is not None:
        outcome["result"] = loads(record.result)
    return outcome


def _finished_at(record: Record, replayed: bool) -> str | None:
    return iso_time(record.finished) if replayed and record.finished else None


def snapshot(record: Record, replayed: bool = False) -> Result:
    """The answer to a message."""
    value = {
        "requestId": record.id,
        "state": record.state,
        "sequence": record.sequence,
        "cancelRequested": record.cancel_requested,
        "delivery": "returned" if record.delivered else "pending",
    } | _outcome(record)
    if finished_at := _finished_at(record, replayed):
        value |= {"replayed": True, "finishedAt": finished_at}
    return Result(value, None, finished_at, job_id=None if record.ended else record.id)


def report(record: Record) -> dict[str, Any]:
    """The answer to a job tool."""
    value: dict[str, Any] = {"job_id": record.id, "state": record.state} | _outcome(record)
    if record.finished:
        value["finished_at"] = iso_time(record.finished)
    elif record.cancel_requested:
        value["cancel_requested"] = True
    return value


def listing(record: Record) -> dict[str, Any]:
    """A line in a list of jobs."""
    times = {"created_at": iso_time(record.created), "finished_at": record.finished and iso_time(record.finished)}
    return {"job_id": record.id, "handler": record.handler, "state": record.state, "call_id": record.call_id} | times


def direct(record: Record, replayed: bool = False) -> Result:
    """The answer to a call under the handler's own name. The stored outcome has already passed post-execute."""
    finished_at = _finished_at(record, replayed)
    if not record.ended:
        return Result({"job_id": record.id, "state": record.state}, job_id=record.id)
    if record.result is not None:
        return Result(loads(record.result), None, finished_at, None, record.result, screened=True)
    message = _explanation(record) or "The request was cancelled before it started."
    return Result(None, Failure(record.error or "CANCELLED", message), finished_at, screened=True)
