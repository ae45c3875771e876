"""One request of a client: the time that it has, its progress, and the approvals that are put to its user."""

import asyncio
import hashlib
import logging
import math
import time
from collections.abc import Coroutine
from contextlib import AbstractAsyncContextManager, nullcontext
from contextvars import ContextVar, copy_context
from typing import Any

import mcp_types as types
from mcp.server import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from hostbus import Progress, Session, hookimpl
from hostbus_terminal import printable
lazy from hostbus_approvals import Answer, Question, read_answer

logger = logging.getLogger("hostbus.mcp")
DISCONNECTED = "hostbus.disconnected"  # In an HTTP request's scope: a future that is done once its client has gone.
DEFAULT_WAIT = 55.0
MARGIN_SECONDS = 0.25  # For the bus to answer by itself, once the wait is over.
_WAITS = {"codex-mcp-client": 295.0, "claude-code": 890.0}
_RESET_BY_PROGRESS = frozenset({"opencode"})
_HEARTBEAT_SECONDS = 1
# A required field, because some clients accept a form that has none without showing it to anyone.
_FORM = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Allow this call"}},
    "required": ["approve"],
}

type Context = ServerRequestContext[Any]

_current: ContextVar[Exchange] = ContextVar("exchange")


def is_modern(ctx: Context) -> bool:
    return ctx.protocol_version in MODERN_PROTOCOL_VERSIONS


def wait_for_client(name: str, hears_progress: bool) -> float:
    """Seconds until just before this client, at its defaults, gives up on a call."""
    return math.inf if hears_progress and name in _RESET_BY_PROGRESS else _WAITS.get(name, DEFAULT_WAIT)


class Exchange:
    def __init__(self, ctx: Context, wait: float | None, responses: types.InputResponses | None = None) -> None:
        self._client = ctx.session
        self._request_id = ctx.request_id
        self._responses = responses or {}
        self._hears_progress = (ctx.meta or {}).get("progress_token") is not None
        self._disconnected: asyncio.Future[None] | None = ctx.request and ctx.request.scope.get(DISCONNECTED)
        self._over = asyncio.get_running_loop().create_future()
        self._progress = -math.inf
        self._percent: float | None = None
        self._text = "Running"
        self._is_modern = is_modern(ctx)
        self.questions: types.InputRequests = {}  # For a client that answers by sending the call again.
        if wait is None:
            greeting = ctx.session.client_params
            wait = wait_for_client(greeting.client_info.name if greeting else "", self._hears_progress)
        self._deadline = time.monotonic() + wait

    def __enter__(self) -> Exchange:
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set_result(None)

    @property
    def seconds_left(self) -> float:
        return max(0, self._deadline - time.monotonic())

    def start[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start *work*, whose approvals go to this client."""
        context = copy_context()
        context.run(_current.set, self)
        return asyncio.Task(work, loop=asyncio.get_running_loop(), context=context, eager_start=True)

    async def wait_for(self, task: asyncio.Task[Any]) -> bool:
        """Whether *task* has ended before the time was up, or the client went."""
        awaited = [task, self._disconnected] if self._disconnected else [task]
        end = self._deadline + MARGIN_SECONDS
        while not any(each.done() for each in awaited) and (left := end - time.monotonic()) > 0:
            pause = min(left, _HEARTBEAT_SECONDS) if self._hears_progress else left
            done, _ = await asyncio.wait(awaited, timeout=pause, return_when=asyncio.FIRST_COMPLETED)
            if not done and pause < left:
                await self._report()
        return task.done()

    # Progress

    def showing_progress(self, session: Session, job_id: str | None) -> AbstractAsyncContextManager[object]:
        async def hear(event: object) -> None:
            if isinstance(event, Progress) and event.job_id == job_id:
                self._percent, self._text = event.percent, event.text or self._text
                await self._report()

        return session.host.observe(hear) if self._hears_progress and job_id else nullcontext()

    async def _report(self) -> None:
        # MCP wants each figure above the last, even when all that is new is that the work is still alive.
        self._progress = max(self._percent or 0, round(self._progress + 1e-6, 6))
        total = 100 if self._percent is not None and self._progress <= 100 else None
        await self._client.report_progress(self._progress, total, self._text)

    # Approvals

    async def ask(self, question: Question) -> Answer | None:
        abilities = self._client.client_capabilities
        forms = abilities and abilities.elicitation
        if not forms or (forms.url is not None and forms.form is None) or self._over.done():
            return None
        message = printable(question.text)
        if not self._is_modern:
            return await self._elicit(message)
        if question.call.parent:  # Sending the call again would repeat what its handler has done so far.
            return None
        # An answer counts only for the very call, and the very preview, that it was given for.
        name = hashlib.sha256(f"{question.call.entry.arguments}\n{message}".encode()).hexdigest()
        if isinstance(response := self._responses.get(name), types.ElicitResult):
            return _answer(response)
        form = types.ElicitRequestFormParams(message=message, requested_schema=_FORM)
        self.questions[name] = types.ElicitRequest(params=form)
        return None

    async def _elicit(self, message: str) -> Answer | None:
        asking = asyncio.create_task(self._client.elicit_form(message, _FORM, self._request_id))
        try:
            await asyncio.wait([asking, self._over], timeout=self.seconds_left, return_when=asyncio.FIRST_COMPLETED)
            return _answer(asking.result()) if asking.done() else None
        except MCPError, ValidationError:
            logger.warning("The client could not ask its user", exc_info=True)
            return None
        finally:
            asking.cancel()


def _answer(response: types.ElicitResult) -> Answer | None:
    if response.action == "cancel":
        return None
    return read_answer(
        "yes" if response.action == "accept" and (response.content or {}).get("approve") is True else "no"
    )


class Elicitation:
    """The plugin that takes approvals to the client. It also keeps them off the terminal, which is the client's."""

    @hookimpl(optionalhook=True)
    async def hostbus_ask_person(self, question: Any) -> Any:
        exchange = _current.get(None)
        return await exchange.ask(question) if exchange else None
