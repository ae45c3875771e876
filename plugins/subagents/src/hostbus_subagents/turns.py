"""One turn of a child, as a job in its parent's session. The bus does the queueing, the waiting and the recovery."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from sqlite3 import Connection
from typing import Any

from hostbus import Answer, Call, ConfigError, Host, HostbusError, Model, Postponed, Session, ToolError, iso_time
from hostbus_agent import cancel_unstarted
from hostbus_bus import Bus, Context, OutcomeUnknown

from . import records, reports, transcript
from .records import Agent, Job
from .settings import Settings
from .steps import PAUSES, stop_job

_MAX_PENDING_JOBS = 1_000_000


async def stop(call: Call, agent: Agent) -> bool:
    """Stop all that a child is doing or has yet to do. False if some of it may still go on."""
    parent = call.session
    jobs = records.open_jobs(parent.host.store, agent.number)
    stopped = [await stop_job(parent, job.id) for job in reversed(jobs)]  # Or each would start as the last one ends.
    for job in jobs:
        await _mark(parent, job, "stopped")
    return await _halt(await open_child(call, agent.session)) and all(stopped)


async def open_child(call: Call, session_id: str) -> Session:
    try:
        child = await call.session.host.session(session_id, workspace=call.session.workspace)
    except ConfigError as error:  # A workspace's own session is used under many presets.
        raise ToolError(error.code, error.message) from error
    child.caller = call
    return child


async def inherited_models(parent: Session) -> list[str | Model]:
    """By name where they have one, so that the child remembers them."""
    return [name if ":" in name else model for name, model in await parent.models()]


async def _halt(child: Session, turn: asyncio.Task[Answer] | None = None) -> bool:
    def unfinished() -> set[str]:
        jobs = Bus.of(child.host).pending(child, _MAX_PENDING_JOBS)
        return {job["job_id"] for job in jobs if not job["finished_at"]}

    jobs = unfinished()
    if turn:
        turn.cancel()
        await asyncio.wait([turn])
    if child.host.store.read("SELECT 1 FROM sessions WHERE number = ? AND is_alive(driver)", child.number):
        return False  # Someone runs it directly, as `hostbus resume` does.
    await cancel_unstarted(child)
    await child.host.hooks["hostbus_withdraw"].all(session=child, call=None)
    return all(await asyncio.gather(*(stop_job(child, job_id) for job_id in jobs | unfinished())))


async def _mark(parent: Session, job: Job, state: str) -> None:
    store = parent.host.store
    await store.write(lambda db: records.set_state(db, job, state, store.owners.mine))


class Turns:
    """The turns that one host's children are taking."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._running: dict[str, asyncio.Task[Answer]] = {}  # By the job's unique id.
        self._stopping: set[asyncio.Task[bool]] = set()

    def enqueue(self, db: Connection, ctx: Context, child: Session, prompt: str | None, *, now: bool = False) -> None:
        """With *now*, the child gets *prompt* with its next model request, if it makes one before this job's turn."""
        if records.live_relatives(db, child.number) >= (limit := self._settings.live_limit):
            raise ToolError("AGENT_LIMIT", f"{limit} subagents are at work, the `live_limit`. Wait for one to end.")
        records.add_job(db, child.number, ctx.unique_id, ctx.request_id, child.host.store.owners.mine, prompt)
        if now and prompt:
            child.log.add_notice(ctx.unique_id, prompt)(db)

    async def take(
        self, ctx: Context, admit: Callable[[], Awaitable[object]], *, now: bool = False, background: bool = False
    ) -> dict[str, Any]:
        """Do the job of *ctx*, or carry on with it. *admit* enqueues it, and is not called again once it has."""
        parent = ctx.origin.session
        find_job = partial(records.find_job, parent.host.store, ctx.unique_id)
        try:
            if job := find_job():
                await _mark(parent, job, "running")
            elif not ctx.last_checkpoint:  # Otherwise its child has been deleted, and must not start afresh.
                await admit()
            await ctx.checkpoint(True)
            if background:
                await ctx.to_background()
            job, agent = self._own(ctx)
            await _wait_for_earlier(ctx, job)
            answer = await self._answer(ctx, await open_child(ctx.origin, agent.session), now=now)
        except asyncio.CancelledError:
            if ctx.cancel_requested:  # Otherwise the host is shutting down, and the child is only let go.
                self._stopping.add(stopping := asyncio.create_task(self._stop(ctx)))
                stopping.add_done_callback(self._stopping.discard)
                if not await stopping:
                    message = "The subagent has stopped, but work that it had begun may still finish."
                    raise OutcomeUnknown(message, "CANCELLATION_UNCONFIRMED") from None
            raise
        except HostbusError as error:
            if parent.host.pipeline.closed:
                raise Postponed("CLOSED", "The host is shutting down. Resume the session to go on.") from error
            raise await _explained(ctx, find_job(), error) from error
        await _mark(parent, job, "done")
        _, agent = self._own(ctx)
        value = reports.report(agent, answer)
        if answer.finished_at and answer.finished_at < iso_time(ctx.origin.entry.started):
            value |= {"replayed": True, "finished_at": answer.finished_at}
        return value

    @staticmethod
    def _own(ctx: Context) -> tuple[Job, Agent]:
        store = ctx.origin.session.host.store
        if (job := records.find_job(store, ctx.unique_id)) and (agent := records.numbered(store, job.agent)):
            return job, agent
        raise ToolError("NOT_FOUND", "The subagent's session has been deleted. Start another.")

    async def _answer(self, ctx: Context, child: Session, *, now: bool) -> Answer:
        store, (job, agent) = child.host.store, self._own(ctx)
        if job.position is None:

            def begin(db: Connection) -> None:
                was_read = now and not child.log.drop_notice(ctx.unique_id)(db).rowcount  # type: ignore[attr-defined]
                records.begin_turn(db, job, None if was_read else job.prompt)

            await store.write(begin)
            job, _ = self._own(ctx)
        asked, answer = transcript.progress_of(store, job)
        if answer:
            return answer
        try:
            models = agent.profile.model or await inherited_models(ctx.origin.session)
        except ConfigError:  # The child may remember one of its own.
            models = []
        # In a task of its own, because cancelling a turn cancels its calls, which a shutdown must not.
        turn = asyncio.create_task(child.resume(None if asked else job.prompt, model=models))
        self._running[ctx.unique_id] = turn
        turn.add_done_callback(partial(self._forget, ctx.unique_id))
        await asyncio.wait([turn])
        return turn.result()

    def _forget(self, unique_id: str, turn: asyncio.Task[Answer]) -> None:
        del self._running[unique_id]
        if not turn.cancelled():
            turn.exception()  # After a shutdown nobody else looks.

    async def _stop(self, ctx: Context) -> bool:
        parent = ctx.origin.session
        await parent.host.store.flush()  # A write that was cancelled still lands.
        if records.find_job(parent.host.store, ctx.unique_id) is None:
            return True
        job, agent = self._own(ctx)
        child = await open_child(ctx.origin, agent.session)
        await parent.host.store.write(child.log.drop_notice(ctx.unique_id))
        try:
            return job.position is None or await _halt(child, self._running.get(ctx.unique_id))
        finally:
            await _mark(parent, job, "stopped")

    async def finish_stopping(self, host: Host) -> None:
        """Once the bus has closed, it lets go of the commands that a Ctrl-C was about to end."""
        if self._stopping:
            await asyncio.wait(self._stopping, timeout=Bus.of(host).settings.grace_seconds)

    async def close(self) -> None:
        """The bus has let go of their calls by now, so what is left waits for a model."""
        for task in (tasks := [*self._running.values(), *self._stopping]):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _wait_for_earlier(ctx: Context, job: Job) -> None:
    parent = ctx.origin.session
    for earlier in records.open_jobs(parent.host.store, job.agent):
        if earlier.number < job.number:
            await Bus.of(parent.host).follow(ctx.origin, earlier.id, to_end=True)
            await _mark(parent, earlier, "stopped")  # In case the bus ended it without its handler.


async def _explained(ctx: Context, job: Job | None, error: HostbusError) -> ToolError:
    """Note what *error* means for the job, and return it as the parent should get it."""
    parent, paused = ctx.origin.session, error.code in PAUSES
    agent = job and records.numbered(parent.host.store, job.agent)
    if job and agent:
        await _mark(parent, job, "waiting" if paused else "failed")
        if not paused:
            advice = "`agents` reads what it did, and agent_message resumes it"
            return ToolError(error.code, f"The subagent {agent.name} has no report; {advice}. Cause: {error.message}")
        if (record := await Bus.of(parent.host).find(parent, job.id)) and record.background:
            text = f"[Background job {job.id} (the subagent {agent.name}) is paused: {error.message}]"
            await parent.host.store.write(parent.log.add_notice(record.topic, text))
    return (Postponed if paused else ToolError)(error.code, error.message)
