"""Running a workflow's graph. Each step is a nested call with its name as the key, so the bus never repeats it."""

import asyncio
from collections import deque
from collections.abc import Mapping
from typing import Any

from hostbus import MAX_RESULT_BYTES, ConfigError, Postponed, Result, ToolError, excerpt, in_thread
from hostbus.strict_json import MAX_ARGUMENT_BYTES
from hostbus_bus import Context, HandlerError, OutcomeUnknown, rescreened
from hostbus_sandbox import boundary_of

from . import records
from .definition import Workflow, load, read_source
from .templates import filled
from .verdicts import state_of

_SHOWN_BYTES = 4000  # Of each step that failed.


async def stop_left_run(ctx: Context) -> None:
    """For a run that was cancelled while no host had it. One that only waited for approval has stopped for sure."""
    await _withdraw_requests(ctx)
    if records.steps_in_state(ctx.origin.session, ctx.request_id, "running"):
        raise OutcomeUnknown("The run was cancelled after its host stopped during a step. Check what that step did.")


async def _withdraw_requests(ctx: Context) -> None:
    """A step that has no logged call is a job, which the bus cancels."""
    session = ctx.origin.session
    for step in records.steps_in_state(session, ctx.request_id, "waiting"):
        if step["call_id"] and not records.is_awaited_elsewhere(session, step):
            await session.host.hooks["hostbus_withdraw"].all(session=session, call=session.logged_call(step["call_id"]))


async def run(ctx: Context, file_path: str | None, source: str | None, given: Mapping[str, Any]) -> Any:
    if (file_path is None) == (source is None):
        raise HandlerError("INVALID_INPUT", "Give either file_path or source.")
    session, label = ctx.origin.session, file_path or "source"
    store = session.host.store
    begun = records.begun(store, session.number, ctx.request_id)
    try:
        text = begun["source"] if begun else source if source is not None else _read(ctx, label)
        workflow = await in_thread(lambda: load(text, label, None if begun else session.host))
        inputs = workflow.inputs(given)
        if not begun:
            await workflow.check_model(session)
    except ConfigError as error:
        raise HandlerError(error.code, error.message) from None
    row = (session.number, ctx.request_id, workflow.name, text)
    steps = [(name, step.tool, " ".join(step.needs)) for name, step in workflow.steps.items()]
    number = begun["number"] if begun else await store.write(lambda db: records.begin(db, row, steps))
    try:
        return await _Run(ctx, number, workflow, inputs).to_its_end()
    except asyncio.CancelledError:
        if ctx.cancel_requested:  # Otherwise the host is shutting down, and the run is only let go.
            await store.flush()
            await _withdraw_requests(ctx)
        raise


def _read(ctx: Context, file_path: str) -> str:
    boundary = boundary_of(ctx.origin.session)
    path = boundary.locate(file_path)
    if refusal := boundary.refusal(path, write=False):
        raise HandlerError("DENIED", f"{refusal}.")
    return read_source(path, file_path)


class _Run:
    def __init__(self, ctx: Context, number: int, workflow: Workflow, inputs: dict[str, Any]) -> None:
        self._ctx = ctx
        self._session = ctx.origin.session
        self._store = self._session.host.store
        self._number = number
        self._workflow = workflow
        self._ended_before = records.ended_steps(self._store, number)
        self._values: dict[str, Any] = {}  # Of the steps that others may follow.
        self._obstacles: dict[str, tuple[str, Result]] = {}  # The state and result of those that they may not.
        self._scope = {"inputs": inputs, "steps": self._values}

    async def to_its_end(self) -> Any:
        sorter, steps = self._workflow.sorter(), self._workflow.steps
        ready: deque[str] = deque()
        running: set[asyncio.Task[str]] = set()
        async with asyncio.TaskGroup() as group:
            while True:
                ready += sorter.get_ready()
                while ready and len(running) < self._workflow.concurrency:
                    running.add(group.create_task(self._take(ready.popleft())))
                if not running:
                    break
                ended, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                for name in (task.result() for task in ended):
                    if name in self._values:
                        sorter.done(name)
                        self._ctx.progress(100 * len(self._values) / len(steps), f"{name} is done")
        if self._obstacles:
            raise self._why_not_finished()
        if self._workflow.result is None:
            return {name: self._values[name] for name in steps}
        return filled(self._workflow.result, self._scope, MAX_RESULT_BYTES)

    async def _take(self, name: str) -> str:
        state, result = await (self._recall(name) if name in self._ended_before else self._call(name))
        if state == "succeeded" or (state == "failed" and self._workflow.steps[name].allow_failure):
            self._values[name] = result.value if result.ok else {"error": result.to_json()["error"]}
        else:
            self._obstacles[name] = state, result
        return name

    async def _recall(self, name: str) -> tuple[str, Result]:
        """A refusal holds no key, so without this a step that a person has denied would ask again."""
        step = self._ended_before[name]
        result = await rescreened(self._session, step["call_id"]) or self._session.log.result(step["call_id"])
        assert result
        return "failed" if result.error and step["state"] == "succeeded" else step["state"], result

    async def _call(self, name: str) -> tuple[str, Result]:
        step = self._workflow.steps[name]
        try:
            arguments = filled(step.arguments, self._scope, MAX_ARGUMENT_BYTES)
        except ToolError as error:
            result = Result.failure(error.code, error.message)
            records.note_step(self._store, self._number, name, "failed", problem=result.to_text())
            return "failed", result
        records.note_step(self._store, self._number, name, "running")
        result = await self._ctx.call(step.tool, arguments, key=name)
        state = await state_of(result, self._session, f"{self._ctx.request_id}/{name}")
        records.note_step(self._store, self._number, name, state, result.call_id)
        return state, result

    def _why_not_finished(self) -> ToolError:
        steps, obstacles = self._workflow.steps, self._obstacles
        waiting = {
            name: error for name, (state, result) in obstacles.items() if state == "waiting" and (error := result.error)
        }
        if waiting:
            reasons = [f"The step {name} waits. {error.message}" for name, error in waiting.items()]
            return Postponed(min(error.code for error in waiting.values()), "\n".join(reasons))
        lines = [
            f"Step {name} ({state}): {excerpt(Result(result.value, result.error), '', False, _SHOWN_BYTES)}"
            for name, (state, result) in sorted(obstacles.items())
        ]
        skipped = [name for name in steps if name not in obstacles and name not in self._values]
        lines += [f"Skipped: {', '.join(skipped)}."] if skipped else []
        lines += [f"Done, and not undone: {', '.join(self._values)}."] if self._values else []
        if any(state == "unknown" for state, _ in obstacles.values()):
            return OutcomeUnknown("\n".join(lines))
        return HandlerError("STEP_FAILED", "\n".join(lines))
