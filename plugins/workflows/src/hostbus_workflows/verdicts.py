"""What a call's result means to work that nobody watches."""

from typing import Literal

from hostbus import Result, Session
from hostbus_bus import Bus

type State = Literal["succeeded", "failed", "cancelled", "unknown", "waiting"]


async def state_of(result: Result, session: Session, key: str) -> State:
    """How the call with *key* stands. If it is `waiting`, usually for approval, send it again later."""
    if result.error is None:
        value = result.value if isinstance(result.value, dict) else {}
        # A command and another agent report their failures as values.
        finished = not value.get("exit_code") and value.get("stop_reason", "end_turn") == "end_turn"
        return "succeeded" if finished else "failed"
    code, request = result.error.code, await Bus.of(session.host).find(session, key)
    was_postponed = request is not None and not request.ended and result.call_id is None  # Its call is still open.
    if was_postponed or (code == "APPROVAL_REQUIRED" and not (request and request.error == code)):
        return "waiting"
    if code == "CANCELLED":
        return "cancelled"
    if request is None:
        return "unknown" if code == "INTERRUPTED" else "failed"
    # An error that is not the request's own is a refusal to take up work that had already been admitted.
    return "failed" if request.state != "unknown" and request.error == code else "unknown"
