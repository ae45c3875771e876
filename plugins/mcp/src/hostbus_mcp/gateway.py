"""Calls from clients that give up, retry and vanish. A caller only ever leaves: its work goes on, and can be joined."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

import attrs

from hostbus import Result, Session, ToolError, iso_time, strict_json
from hostbus_bus import Bus

from .exchange import MARGIN_SECONDS, Exchange

_JOB_TOOLS = frozenset({"job_wait", "job_output", "job_kill", "job_list"})


@attrs.frozen
class Outcome:
    result: Result
    key: str | None = None  # The job's id, if the call reached one.
    joined: bool = False
    unfinished: bool = False  # `result` only says that the work goes on.


@attrs.define
class _PlainRun:
    task: asyncio.Task[Result]
    finished_at: str | None = None

    def __attrs_post_init__(self) -> None:
        self.task.add_done_callback(self._note_end)

    def _note_end(self, _: object) -> None:
        self.finished_at = iso_time(time.time())

    @property
    def was_refused(self) -> bool:
        """Then there is no work to join, and the answer may be different by now."""
        error = self.task.result().error if self.task.done() and not self.task.cancelled() else None
        return error is not None and error.code in ("APPROVAL_REQUIRED", "DENIED")


class Gateway:
    def __init__(self, session: Session) -> None:
        self.session = session
        session.serves_a_model = True
        self.tools = session.host.tools
        self.bus = Bus.of(session.host) if "bus" in session.host.hooks.plugins else None
        self._keys_in_use: Counter[str] = Counter()  # The bus learns of a key only once its call has passed the policy.
        self._plain_runs: dict[tuple[str, object], _PlainRun] = {}  # Until their results are delivered.
        self._tasks: set[asyncio.Task[Result]] = set()

    def is_handler(self, name: str) -> bool:
        return self.bus is not None and name in self.bus.handlers and self.tools.get(name) is not None

    async def call(
        self, name: str, arguments: Mapping[str, Any], exchange: Exchange, *, wait: float | None = None
    ) -> Outcome:
        """Answer within the time that *exchange* has. A job is named after *wait* seconds, if that is given."""
        tool = self.tools.get(name)
        wait = exchange.seconds_left if wait is None else wait
        if self.bus and self.is_handler(name) and (frozen := _frozen(arguments)) is not None:
            key, exists = self.bus.key_for(self.session, name, frozen)
            joined = exists or key in self._keys_in_use
            self._keys_in_use[key] += 1
            try:
                result = await self._call_and_leave(name, arguments, exchange, wait, key, job_id=key)
            finally:
                self._keys_in_use[key] -= 1
                if not self._keys_in_use[key]:
                    del self._keys_in_use[key]
            if result.error and not result.replayed:
                record = await self.bus.find(self.session, key)
                if not (record and record.ended and (record.error or "CANCELLED") == result.error.code):
                    return Outcome(result)  # The call was refused, and this is not the job's own end.
            return Outcome(result, key, joined, unfinished=result.job_id is not None)
        if tool and not tool.durable and name not in _JOB_TOOLS and (frozen := _frozen(arguments)) is not None:
            return await self._call_plain(name, frozen, exchange, worth_keeping=not tool.read_only)
        named = arguments.get("job_id" if name == "job_wait" else "requestId")
        job_id = named if isinstance(named, str) else None
        result = await self._call_and_leave(name, arguments, exchange, wait, None, job_id)
        state = result.value.get("state") if name == "job_wait" and isinstance(result.value, dict) else None
        return Outcome(result, unfinished=result.job_id is not None or state in ("queued", "running"))

    def _start(
        self, name: str, arguments: object, exchange: Exchange, key: str | None = None, wait: float | None = None
    ) -> asyncio.Task[Result]:
        """In a task of its own, since the SDK's way of cancelling would also cancel the logging of the result."""
        task = exchange.start(self.session.call(name, arguments, key=key, wait=wait))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _call_and_leave(
        self, name: str, arguments: object, exchange: Exchange, wait: float, key: str | None, job_id: str | None
    ) -> Result:
        async with exchange.showing_progress(self.session, job_id):
            task = self._start(name, arguments, exchange, key, wait)
            try:
                if await exchange.wait_for(task):
                    return task.result()
            finally:
                task.cancel()  # With `wait` given this stops no job, and the result stays undelivered.
        # An approval or a slow policy has used up time that the bus did not count.
        await asyncio.wait([task], timeout=MARGIN_SECONDS)
        if task.done() and not task.cancelled():
            return task.result()
        if self.bus and job_id and (record := await self.bus.find(self.session, job_id)):
            state = "queued" if record.state == "queued" else "running"
            return Result({"job_id": job_id, "state": state}, job_id=job_id)
        return Result.failure("NOT_STARTED", f"The time was up before {name} could start. Make the same call again.")

    async def _call_plain(
        self, name: str, arguments: Mapping[str, Any], exchange: Exchange, *, worth_keeping: bool
    ) -> Outcome:
        """A plain tool has no job, so the identical call is the only way back to it."""
        identity = (name, strict_json.canonical(arguments))
        joined = identity in self._plain_runs and not self._plain_runs[identity].was_refused
        if not joined:
            self._plain_runs[identity] = _PlainRun(self._start(name, arguments, exchange))
        run = self._plain_runs[identity]
        finished_at = run.finished_at
        try:
            if not await exchange.wait_for(run.task):
                return Outcome(Result({"state": "running"}), joined=joined, unfinished=True)
        except asyncio.CancelledError:
            if not worth_keeping:  # Reading again is harmless, and gives a fresher answer.
                self._forget(identity, run)
            raise
        self._forget(identity, run)
        result = run.task.result()
        return Outcome(attrs.evolve(result, finished_at=finished_at) if finished_at else result, joined=joined)

    def _forget(self, identity: tuple[str, object], run: _PlainRun) -> None:
        if self._plain_runs.get(identity) is run:
            del self._plain_runs[identity]

    async def finish_fragile_work(self) -> None:
        """Wait for the work that closing the host would cut off, or leave to be done again from its start."""
        if self._tasks:
            await asyncio.wait(self._tasks)
        while self.bus and (run := next(filter(self._is_fragile, self.bus.runs.values()), None)):
            await run.until(run.is_over)

    def _is_fragile(self, run: Any) -> bool:
        handler = self.bus.handlers.get(run.work.tool) if self.bus else None
        return not run.over and handler is not None and handler.recovery in (None, handler.work)

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()


def _frozen(arguments: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """`None` for arguments that the host will refuse, and log."""
    try:
        frozen: Mapping[str, Any] = strict_json.freeze(arguments)
    except ToolError:
        return None
    return frozen
