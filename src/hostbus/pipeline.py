"""The one door. Every call, whoever makes it, goes:

validate, pre-execute, approval, log the call, tool body, post-execute, log the result, observers.
"""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import attrs

from . import strict_json
from .calls import ID_RULE, Call, Entry, Result, is_id, iso_time, new_id
from .convert import Invalid
from .errors import Postponed, StoreError, ToolError
from .events import CallFinished, CallStarted
from .hooks import Hooks
from .observers import Observers
from .owners import Owners
from .policy import Policy
from .tools import Tool, Toolbox

if TYPE_CHECKING:
    from .session import Session

logger = logging.getLogger("hostbus")
MAX_NESTING = 32
_POLL_SECONDS = 0.05
_DRAIN_SECONDS = 1


@attrs.frozen
class JsonText:
    """Arguments that are still text, so that a mistake in them is logged and answered like any other."""

    text: str | bytes


class Pipeline:
    def __init__(self, tools: Toolbox, policy: Policy, observers: Observers, hooks: Hooks, owners: Owners) -> None:
        self._tools = tools
        self._policy = policy
        self._observers = observers
        self._answerers = hooks["hostbus_answer_call"]
        self._owners = owners
        self.in_flight: set[str] = set()
        self.closed = False

    async def call(
        self,
        session: Session,
        name: str,
        arguments: object,
        *,
        key: str | None = None,
        parent: Call | None = None,
        model_call_id: str | None = None,
        wait: float | None = None,
    ) -> Result:
        """Make a call. Every failure is a result, except that what must stop a model's turn is raised."""
        tool = self._tools.get(name)
        entry, refusal = Entry(), None
        try:
            frozen = _freeze(arguments, tool)
            if key is not None and not (isinstance(key, str) and (parent or is_id(key))):
                raise ToolError("INVALID_ID", f"A key is {ID_RULE}")
        except ToolError as error:
            frozen, key, refusal = frozendict(), None, error
        else:
            entry.arguments = strict_json.dumps(frozen)
        if tool is None:
            name = strict_json.well_formed(str(name)[:128])
        from_model = model_call_id is not None
        call = Call(model_call_id or new_id(), name, frozen, session, key, parent, from_model, entry, wait)
        return await self._conclude(call, self._perform(call, tool, refusal), may_raise=from_model)

    async def _perform(self, call: Call, tool: Tool | None, refusal: ToolError | None) -> Result:
        size = strict_json.byte_size(call.entry.arguments)
        if size > strict_json.MAX_ARGUMENT_BYTES:
            call.entry.arguments = "null"
        if tool is None:
            raise self._tools.refusal(call.tool)
        if refusal:
            raise refusal
        bound = _bind(tool, call.arguments)
        if size > strict_json.MAX_ARGUMENT_BYTES:
            raise strict_json.too_large(size)
        if call.parent and _depth(call) > MAX_NESTING:
            raise ToolError("NESTING_LIMIT", f"Calls are nested more than {MAX_NESTING} deep. Look for a loop.")
        self.refuse_if_closed()
        await self._policy.authorize(call)
        self.refuse_if_closed()
        if not tool.durable and not await call.session.log.open_call(call, holds_key=call.key is not None):
            return await self._earlier_result(call)
        if self._observers:
            self._observers.emit(CallStarted(call))
        return await self._screened(call, tool.run(call, bound))

    async def answer_open_call(self, session: Session, call_id: str) -> bool:
        """The way out for a call that a crash left open. False if somebody is working on it."""
        row = session.log.call(call_id)
        if row is None or row["result"]:
            return True
        if call_id in self.in_flight or (row["owner"] != self._owners.mine and self._owners.is_alive(row["owner"])):
            return False
        call = session.logged_call(call_id)
        await self._conclude(call, self._screened(call, self._answer(call)), may_raise=True)
        return True

    async def _answer(self, call: Call) -> Result:
        answer: Result | None = await self._answerers.first(call=call)
        if answer is None:
            raise ToolError(
                "INTERRUPTED",
                f"The host stopped while {call.tool} was running. It may or may not have taken effect, "
                "and it was not run again. Check before you repeat it.",
            )
        return answer

    async def _screened(self, call: Call, body: Awaitable[Any]) -> Result:
        """Run *body* for *call*, and pass its outcome through post-execute."""
        try:
            value = await body
            if not isinstance(value, Result):
                result = Result.of(value)
            elif value.screened:
                return value
            elif value.error:
                result = Result(None, value.error, value.finished_at)
            else:
                result = Result.of(value.value, value.finished_at, value.job_id)
        except Postponed, StoreError:
            raise
        except ToolError as error:
            result = Result.failure(error.code, error.message)
        except GeneratorExit, KeyboardInterrupt:
            raise
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                error.add_note("The tool had started, so it may have had effects.")
                raise
            logger.exception("The tool %s raised", call.tool)
            call.entry.traceback = strict_json.well_formed(traceback.format_exc())
            where = f"`hostbus sessions show {call.session.id}` has the traceback"
            result = Result.failure("TOOL_FAILED", f"{call.tool} failed with an internal error; {where}.")
        screened = await self._policy.screen(call, result)
        if screened.error and not result.error:
            call.entry.with_result.clear()
        screened.screened = True
        return screened

    async def _conclude(self, call: Call, outcome: Awaitable[Result], *, may_raise: bool) -> Result:
        """Give *call* its one result, however *outcome* ends. What leaves it open is raised, if it *may_raise*."""
        self.in_flight.add(call.id)
        try:
            try:
                result = await outcome
            except asyncio.CancelledError as cancelled:
                call.entry.with_result.clear()
                message = " ".join(["The call was cancelled.", *getattr(cancelled, "__notes__", ())])
                with suppress(StoreError):
                    await self._log_result(call, Result.failure("CANCELLED", message))
                raise
            except (ToolError, StoreError) as error:
                if may_raise and isinstance(error, Postponed | StoreError):
                    raise
                result = Result.failure(error.code, error.message)
                if isinstance(error, Postponed) and call.entry.logged:
                    return result  # Its work is kept, so the log stays open for the real result.
            try:
                return await self._log_result(call, result)
            except StoreError as error:
                if may_raise:
                    raise
                if not result.screened:  # Nothing ran, so the refusal stands whether or not it is logged.
                    return result
                return Result.failure(error.code, f"{call.tool} did run, but its result was not saved. {error}")
        finally:
            self.in_flight.discard(call.id)

    async def _log_result(self, call: Call, result: Result) -> Result:
        if not await call.session.log.close_call(call, result):
            return call.session.log.result(call.id) or result
        result.call_id, result.encoded, result.screened = call.id, None, False  # A caller may pass it on as its own.
        if self._observers:
            self._observers.emit(CallFinished(call, result))
        return result

    async def _earlier_result(self, call: Call) -> Result:
        """Answer a plain tool's call from the call that holds its key, waiting while that one runs."""
        while holder := call.session.log.key_holder(call.key or ""):
            earlier = strict_json.canonical([holder["tool"], strict_json.loads(holder["arguments"])])
            if earlier != strict_json.canonical([call.tool, call.arguments]):
                raise ToolError("REQUEST_CONFLICT", f"The key {call.key!r} was used for another call. Use a new key.")
            if holder["result"]:
                stored = Result.from_json(strict_json.loads(holder["result"]))
                stored.finished_at = iso_time(holder["finished"])
                return await self._policy.screen(call, stored, holder["screened_by"])
            if not await self.answer_open_call(call.session, holder["id"]):
                self.refuse_if_closed()
                await asyncio.sleep(_POLL_SECONDS)
        raise ToolError("REQUEST_CONFLICT", "This call was already logged, so it was not started again.")

    def refuse_if_closed(self) -> None:
        if self.closed:
            raise Postponed("CLOSED", "The host is shutting down. Send this again once it is back.")

    async def drain(self) -> None:
        """Give calls that are ending a moment to log their results."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                while self.in_flight:
                    await asyncio.sleep(0.001)


def _bind(tool: Tool, arguments: Mapping[str, Any]) -> Any:
    """Validate frozen *arguments* for *tool*, or raise `ToolError`."""
    try:
        return tool.parameters.bind(arguments)
    except Invalid as problem:
        raise ToolError("INVALID_INPUT", f"Invalid input for {tool.name}: {problem}") from None


def _freeze(arguments: object, tool: Tool | None) -> Mapping[str, Any]:
    if isinstance(arguments, JsonText):
        arguments = strict_json.parse(arguments.text)
    frozen = strict_json.freeze(arguments, tool.max_nodes if tool else strict_json.MAX_NODES)
    if not isinstance(frozen, frozendict):
        raise ToolError("INVALID_OBJECT", 'The arguments must be one JSON object, such as {"name": "value"}.')
    return frozen


def _depth(call: Call) -> int:
    return 1 + _depth(call.parent) if call.parent else 0
