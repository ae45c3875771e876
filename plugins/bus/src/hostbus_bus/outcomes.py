"""How a handler's return or exception becomes an end state."""

import asyncio
import logging
import traceback

import attrs

from hostbus import Call, Failure, Result, ToolError
from hostbus.strict_json import encode_result, loads, well_formed

from .handlers import OutcomeUnknown

logger = logging.getLogger("hostbus.bus")
CHECK_FIRST = "It may or may not have taken effect, and it was not run again. Check before you repeat it."


@attrs.frozen
class Outcome:
    state: str
    error: str | None = None
    message: str | None = None
    result: str | None = None  # As JSON.
    traceback: str | None = None


NEVER_STARTED = Outcome("cancelled")
PARENT_ENDED = Outcome("cancelled", "CANCELLED", "It never started, and the request that wanted it has ended.")
OUTLASTED_GRACE = Outcome(
    "unknown", "CANCELLATION_UNCONFIRMED", "The handler did not stop when asked, and may still finish its work."
)
STEP_NOT_STOPPED = Outcome(
    "unknown", "CANCELLATION_UNCONFIRMED", "The handler stopped, but work that it had begun may still finish."
)


def interrupted(why: str) -> Outcome:
    return Outcome(
        "unknown", "INTERRUPTED", f"The host stopped while this request was running, and {why}. {CHECK_FIRST}"
    )


def refused(refusal: ToolError, *, had_started: bool) -> Outcome:
    """Stored work that this host's preset or policy does not let it take up."""
    if had_started:
        return interrupted(f"its recovery was refused ({refusal.message})")
    return Outcome("cancelled", refusal.code, f"It never started. {refusal.message}")


def returned(value: object, max_bytes: int) -> Outcome:
    try:
        return Outcome("succeeded", result=encode_result(value, max_bytes))
    except ToolError as error:
        return Outcome("unknown", error.code, error.message)


def raised(error: BaseException, request_id: str, *, after_cancel: bool, in_recover: bool) -> Outcome:
    """The caller sees only what a handler meant it to. Any other exception's text is for the operator."""
    if after_cancel and isinstance(error, asyncio.CancelledError):
        return Outcome("cancelled", "CANCELLED", "The handler was stopped part-way, as asked.")
    if isinstance(error, OutcomeUnknown):
        return Outcome("unknown", error.code, error.message)
    trace = well_formed("".join(traceback.format_exception(error)))
    if after_cancel:
        message = f"The handler failed while it was being cancelled. {CHECK_FIRST}"
        return Outcome("unknown", "CANCELLATION_UNCONFIRMED", message, traceback=trace)
    if isinstance(error, ToolError):
        return Outcome("failed", error.code, error.message, traceback=trace)
    logger.error("The handler of request %s raised", request_id, exc_info=error)
    if in_recover:
        return attrs.evolve(interrupted("its recovery failed"), traceback=trace)
    message = f"The handler raised an exception. `hostbus jobs show {request_id}` has the traceback."
    return Outcome("failed", "HANDLER_FAILED", message, traceback=trace)


async def screened(outcome: Outcome, work: Call, max_bytes: int, already: str = "") -> Outcome:
    """Pass post-execute before the outcome is stored, so that no route can show what the policy took out."""
    policy = work.session.host.policy
    if not policy.has_screens_beyond(already):
        return outcome
    before = Result(loads(outcome.result)) if outcome.result else Result(error=Failure(outcome.error, outcome.message))
    after = await policy.screen(work, before, already)
    if after.error is None:
        return returned(after.value, max_bytes)
    return outcome if after.error == before.error else Outcome(outcome.state, after.error.code, after.error.message)
