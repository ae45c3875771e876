"""Asking the policy hooks, and failing closed when one raises, stalls or answers nonsense."""

import asyncio
import inspect
import logging
import time
from collections.abc import Mapping
from typing import Any

import attrs

from .calls import MAX_RESULT_BYTES, Ask, Call, Deny, Failure, Result
from .errors import Postponed, StoreError, ToolError, describe
from .hooks import Hook, Hooks
from .strict_json import encode_result, loads
from .threads import in_thread

logger = logging.getLogger("hostbus")


class _Fault(Exception):
    """What a policy did in place of answering."""


class Policy:
    def __init__(self, hooks: Hooks, timeout: float) -> None:
        self._before = hooks["hostbus_pre_execute"]
        self._approvers = hooks["hostbus_approve"]
        self._after = hooks["hostbus_post_execute"]
        self._timeout = timeout

    async def authorize(self, call: Call) -> None:
        """Return if *call* may run, and raise `ToolError` if not."""
        if reasons := await self.reasons_to_ask(call):
            await self._approve(call, "; ".join(reasons))

    async def reasons_to_ask(self, call: Call) -> list[str]:
        """The verdict of the policies alone, with no person asked. A refusal raises `ToolError`."""
        reasons = []
        arguments = {"call": call}
        for hook in self._before:
            try:
                verdict = await self._consult(hook, arguments, (Deny, Ask))
            except _Fault as fault:
                cause = f" ({describe(fault.__cause__)})" if fault.__cause__ else ""
                raise _refusal(call, hook, f"{fault}{cause}") from None
            if isinstance(verdict, Deny):
                raise _denial(hook, verdict)
            if verdict:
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

    async def screen(self, call: Call, result: Result) -> Result:
        """Return *result* as the post-execute hooks leave it."""
        for hook in self._after:
            try:
                verdict = await self._consult(hook, {"call": call, "result": result}, (Deny, Result))
                if isinstance(verdict, Deny):
                    message = f"{call.tool} did run, but the plugin {hook.plugin} withheld its result: {verdict.reason}"
                    result = Result.failure("RESULT_WITHHELD", message)
                else:  # Checked even if it was kept, since a hook can change a value in place.
                    result = _replacement(result, verdict or result)
            except _Fault as fault:  # Without the exception's text, which may quote the result.
                message = f"{call.tool} did run, but its result is withheld, because the plugin {hook.plugin} {fault}."
                result = Result.failure("POLICY_FAILED", message)
        return Result(result.value, result.error, result.finished_at, job_id=result.job_id, screened=True)

    async def _consult(self, hook: Hook, arguments: Mapping[str, Any], kinds: tuple[type, ...]) -> Any:
        started = time.monotonic()
        # A task of its own, so that a hook which ignores cancellation cannot hold the call. Most finish as it starts.
        task = asyncio.Task(_guarded(hook, arguments), loop=asyncio.get_running_loop(), eager_start=True)
        if not task.done():
            try:
                await asyncio.wait([task], timeout=self._timeout)
            finally:
                task.cancel()
        if not task.done() or time.monotonic() - started > self._timeout:
            raise _Fault(f"did not answer within {self._timeout:g} s")
        answer, error = task.result()
        if error:
            logger.error("The policy of %s raised", hook.plugin, exc_info=error)
            raise _Fault("raised an exception") from error
        if answer is not None and not isinstance(answer, kinds):
            raise _Fault(_nonsense(answer))
        return answer


async def _guarded(hook: Hook, arguments: Mapping[str, Any]) -> tuple[Any, BaseException | None]:
    try:
        answer = hook.call(arguments) if hook.is_async else await in_thread(lambda: hook.call(arguments))
        return await answer if inspect.isawaitable(answer) else answer, None
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        return None, error


def _replacement(old: Result, new: Result) -> Result:
    if new.error is not None:
        if not isinstance(new.error, Failure):
            raise _Fault(_nonsense(new.error))
        return Result(None, new.error, old.finished_at)
    if old.error:
        raise _Fault("tried to turn a failure into a success")
    try:
        return attrs.evolve(old, value=loads(encode_result(new.value, MAX_RESULT_BYTES)))
    except ToolError:
        raise _Fault("left a value that is not JSON, or too large") from None


def _nonsense(answer: object) -> str:
    return f"answered with a value of type {type(answer).__name__}"


def _denial(hook: Hook, denial: Deny) -> ToolError:
    return ToolError("DENIED", f"Denied by the plugin {hook.plugin}: {denial.reason}")


def _refusal(call: Call, hook: Hook, fault: str) -> ToolError:
    message = f"{call.tool} did not run, because the policy plugin {hook.plugin} {fault}. Ask the user to mend it."
    return ToolError("POLICY_FAILED", message)
