"""For handlers whose work is done by subagents, here and in other plugins."""

from collections.abc import Callable
from typing import Any

from hostbus import Call, Postponed, Result, Session, ToolError, new_id
from hostbus_bus import Bus, Handler, handler

PAUSES = ("APPROVAL_REQUIRED", "SESSION_BUSY")


def resumable(function: Callable[..., Any]) -> Handler:
    """A handler that is its own `recover`. Unlike an idempotent one, it is also recovered in order to be stopped."""
    made = handler(recovery_limit=None)(function)
    made.recover(function)
    return made


def value_of(step: Result) -> Any:
    """The value of a handler's step. If that is only paused, as for an approval, this pauses the handler too."""
    if step.error:
        raise (Postponed if step.error.code in PAUSES else ToolError)(step.error.code, step.error.message)
    return step.value


async def stop_job(session: Session, job_id: str) -> bool:
    """Cancel a job and wait for its end. False if its work may still go on."""
    bus = Bus.of(session.host)
    if record := await bus.find(session, job_id):
        await bus.cancel(session, record)
    record = await bus.follow(Call(new_id(), "job_wait", frozendict(), session), job_id, to_end=True)
    return record is None or record.state != "unknown"
