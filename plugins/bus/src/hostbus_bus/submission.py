"""Sending a request from Python without waiting for its end."""

import asyncio
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

import attrs

from hostbus import Session, ToolError

from .events import Event, event
from .protocol import TOOL_NAME
from .records import Record

# How `submit` hears from inside the tool call, which goes through the same door as any other.
on_accepted: ContextVar[Callable[[Record], object] | None] = ContextVar("on_accepted", default=None)


@attrs.frozen
class Submission:
    """`result` gives the final snapshot. Cancelling it is a caller leaving."""

    accepted: Event
    result: asyncio.Task[dict[str, Any]]


async def submit(session: Session, message: Mapping[str, Any]) -> Submission:
    """Send a `request` message, and return once the request is on disk. A refusal raises `ToolError`."""
    accepted: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

    async def send() -> dict[str, Any]:
        on_accepted.set(lambda record: None if accepted.done() else accepted.set_result(record))
        result = await session.call(TOOL_NAME, message)
        if result.error:
            raise ToolError(result.error.code, result.error.message)
        return result.value  # type: ignore[no-any-return]

    if isinstance(message, Mapping) and message.get("type") in ("status", "result", "cancel"):
        raise ToolError("UNSUPPORTED_TYPE", "submit takes a request. Send other messages with session.call.")
    task = asyncio.create_task(send())  # The caller's to await. The bus holds it while it waits for the request.
    try:
        await asyncio.wait([accepted, task], return_when=asyncio.FIRST_COMPLETED)
    except asyncio.CancelledError:
        task.cancel()
        raise
    if not accepted.done():
        await task  # Raises the refusal.
    return Submission(event(session.id, accepted.result(), 0, "accepted"), task)
