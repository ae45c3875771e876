"""The default job service and the job tools. Another plugin can replace them."""

from typing import Annotated, Any

import attrs

from hostbus import Bounds, Call, Job, Result, Session, Tool, ToolError, hookimpl, read_on, tool


@attrs.frozen(kw_only=True, eq=False)
class JobService:
    """Keeps track of running jobs, and offers job_wait, job_output and job_kill."""

    job_limit: Annotated[int, Bounds(1)] = 1_000_000
    _jobs: dict[tuple[int, str], Job] = attrs.field(factory=dict, init=False)

    @hookimpl(trylast=True)
    def hostbus_job_start(self, job: Job) -> bool:
        if len(self._jobs) >= self.job_limit:
            raise ToolError("JOB_LIMIT", f"{self.job_limit} jobs are running, which is the `job_limit`")
        self._jobs[job.session.number, job.id] = job
        return True

    @hookimpl(trylast=True)
    async def hostbus_job_wait(self, job: Job, timeout: float) -> bool:
        return await job.ended(timeout)

    @hookimpl(trylast=True)
    def hostbus_job_remove(self, job: Job) -> bool:
        self._jobs.pop((job.session.number, job.id), None)
        return True

    @hookimpl(trylast=True)
    def hostbus_job_find(self, session: Session, job_id: str) -> Job | None:
        return self._jobs.get((session.number, job_id))

    @hookimpl
    async def hostbus_answer_call(self, call: Call) -> Result | None:
        """A wait that a crash cut off goes on waiting."""
        return Result(await job_wait.run(call, dict(call.arguments))) if call.tool == job_wait.name else None

    @hookimpl
    def hostbus_register_tools(self) -> list[Tool]:
        return [job_wait, job_output, job_kill]


async def _find(call: Call, job_id: str) -> Job:
    job: Job | None = await call.session.host.hooks["hostbus_job_find"].first(session=call.session, job_id=job_id)
    if job is None:
        raise ToolError("NOT_FOUND", f"This session has no job {job_id[:200]!r}. Use a job_id that a tool gave you.")
    return job


@tool
async def job_wait(call: Call, job_id: str, timeout: Annotated[float, Bounds(0)] | None = None) -> dict[str, Any]:
    """Wait until a job ends, and return its state and result. Waiting is free, so call this once and do not poll.

    With `timeout` (seconds), it returns the job's state when that time is up, and the job goes on.
    """
    limits = [seconds for seconds in (timeout, call.wait) if seconds is not None]
    return await (await _find(call, job_id)).wait(call, min(limits, default=None))


@tool(read_only=True)
async def job_output(call: Call, job_id: str, offset: Annotated[int, Bounds(0)] = 0) -> dict[str, Any] | str:
    """Return a job's state at once, with its result if it has ended, and any output so far from byte `offset`.

    It also reads on in a result that was cut short: pass the job_id and offset that the cut names.
    """
    if (page := read_on(call.session, job_id, offset)) is not None:
        return page
    return await (await _find(call, job_id)).output(call, offset)


@tool
async def job_kill(call: Call, job_id: str) -> dict[str, Any]:
    """Ask a job to stop, and return its state at once. job_wait tells how it ended."""
    return await (await _find(call, job_id)).kill(call)
