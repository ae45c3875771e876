"""Asking the policy hooks, and failing closed when one raises, stalls or answers nonsense."""

import asyncio
import logging
import time
from collections.abc import Coroutine, Mapping
from functools import partial
from typing import Any

from .calls import Ask, Call, Deny, Failure, Result
from .errors import Postponed, StoreError, ToolError, describe
from .hooks import Hook, Hooks
from .threads import awaited_in_thread

logger = logging.getLogger("hostbus")


class _Fault(Exception):
    """What a policy did in place of answering."""


class _Round:
    """One pass over a chain of policies, which knows whose turn it is and since when."""

    __slots__ = ("_since", "_timeout", "hook")

    hook: Hook

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout

    async def supervise[T](self, asking: Coroutine[Any, Any, T]) -> T:
        """In a task of its own, so that a hook which ignores cancellation cannot hold the call."""
        task = asyncio.Task(asking, loop=asyncio.get_running_loop(), eager_start=True)
        if not task.done():  # Most finish as they start, and never need a timer.
            try:
                while not task.done():
                    await asyncio.wait([task], timeout=self._time_left())
            except BaseException:
                self._timeout = -1  # The rest of the chain is not asked.
                task.cancel()
                task.add_done_callback(lambda _: task.cancelled() or task.exception())
                raise
        return task.result()

    def _time_left(self) -> float:
        if (left := self._since + self._timeout - time.monotonic()) < 0:
            raise _Fault(f"did not answer within {self._timeout:g} s")
        return left

    async def ask(self, hook: Hook, arguments: Mapping[str, Any], kinds: tuple[type, ...]) -> Any:
        self.hook, self._since = hook, time.monotonic()
        try:
            answer = await (hook.call(arguments) if hook.is_async else awaited_in_thread(partial(hook.call, arguments)))
        except GeneratorExit, KeyboardInterrupt:
            raise
        except BaseException as error:
            self._time_left()
            logger.error("The policy of %s raised", hook.plugin, exc_info=error)
            raise _Fault("raised an exception") from error
        self._time_left()
        if answer is not None and not isinstance(answer, kinds):
            raise _Fault(_nonsense(answer))
        return answer


class Policy:
    def __init__(self, hooks: Hooks, timeout: float) -> None:
        self._before = hooks["hostbus_pre_execute"]
        self._approvers = hooks["hostbus_approve"]
        self._after = hooks["hostbus_post_execute"]
        self._timeout = timeout
        self.screens = "\n".join(hook.plugin for hook in self._after)

    async def authorize(self, call: Call) -> None:
        """Return if *call* may run, and raise `ToolError` if not."""
        if reasons := await self.reasons_to_ask(call):
            await self._approve(call, "; ".join(reasons))

    async def reasons_to_ask(self, call: Call) -> list[str]:
        """The verdict of the policies alone, with no person asked. A refusal raises `ToolError`."""
        if not self._before:
            return []
        asking = _Round(self._timeout)
        try:
            return await asking.supervise(self._ask_before(asking, {"call": call}))
        except _Fault as fault:
            cause = f" ({describe(fault.__cause__)})" if fault.__cause__ else ""
            raise _refusal(call, asking.hook, f"{fault}{cause}") from None

    async def _ask_before(self, asking: _Round, arguments: Mapping[str, Any]) -> list[str]:
        reasons = []
        for hook in self._before:
            if verdict := await asking.ask(hook, arguments, (Deny, Ask)):
                if isinstance(verdict, Deny):
                    raise _denial(hook, verdict)
                reasons.append(verdict.reason)
        return reasons

    async def _approve(self, call: Call, reason: str) -> None:
        for hook in self._approvers:
            try:
                answer = await hook.answer({"call": call, "reason": reason})
            except Postponed, StoreError:
                raise
            except Exception as error:
                raise _refusal(call, hook, f"raised {describe(error)}") from error
            if answer is True:
                return
            if answer is not None:
                raise _denial(hook, answer) if isinstance(answer, Deny) else _refusal(call, hook, _nonsense(answer))
        raise ToolError("DENIED", f"This call needs approval ({reason}), and no plugin of this preset can ask for it.")

    def has_screens_beyond(self, already: str) -> bool:
        """Whether a result that the plugins in *already* have seen has another policy to pass."""
        return already != self.screens and bool(self._beyond(already))

    def _beyond(self, already: str) -> list[Hook]:
        seen = already.split("\n")
        return [hook for hook in self._after if hook.plugin not in seen]

    async def screen(self, call: Call, result: Result, already: str = "") -> Result:
        """Return *result* as the post-execute hooks leave it. A stored one skips those that *already* saw it."""
        if not (hooks := self._after and self._beyond(already)):
            return result
        asking = _Round(self._timeout)
        try:
            return await asking.supervise(self._ask_after(asking, hooks, call, result))
        except _Fault as fault:  # Without the exception's text, which may quote the result.
            reason = f"the plugin {asking.hook.plugin} {fault}"
            return Result.failure("POLICY_FAILED", f"{call.tool} did run, but its result is withheld, as {reason}.")

    async def _ask_after(self, asking: _Round, hooks: list[Hook], call: Call, result: Result) -> Result:
        for hook in hooks:
            shown = Result(result.value, result.error, result.finished_at, result.job_id)
            verdict = await asking.ask(hook, {"call": call, "result": shown}, (Deny, Result))
            if isinstance(verdict, Deny):
                message = f"{call.tool} did run, but the plugin {hook.plugin} withheld its result: {verdict.reason}"
                result = Result.failure("RESULT_WITHHELD", message)
            else:  # Checked even if it was kept, since a hook can change a value in place.
                result = _replacement(result, verdict or shown)
        return result


def _replacement(old: Result, new: Result) -> Result:
    if new.error is not None:
        if not isinstance(new.error, Failure):
            raise _Fault(_nonsense(new.error))
        return Result(None, new.error, old.finished_at)
    if old.error:
        raise _Fault("tried to turn a failure into a success")
    try:
        return Result.of(new.value, old.finished_at, old.job_id)
    except ToolError:
        raise _Fault("left a value that is not JSON, or too large") from None


def _nonsense(answer: object) -> str:
    return f"answered with a value of type {type(answer).__name__}"


def _denial(hook: Hook, denial: Deny) -> ToolError:
    return ToolError("DENIED", f"Denied by the plugin {hook.plugin}: {denial.reason}")


def _refusal(call: Call, hook: Hook, fault: str) -> ToolError:
    message = f"{call.tool} did not run, because the policy plugin {hook.plugin} {fault}. Ask the user to mend it."
    return ToolError("POLICY_FAILED", message)
