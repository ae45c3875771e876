"""The life of a command, as its host sees it: start, reattach, cancel and report."""

import asyncio
import os
from contextlib import suppress
from functools import partial
from typing import Any
lazy import shutil

import attrs

from hostbus import ToolError, in_thread
from hostbus.strict_json import well_formed
from hostbus_bus import Context, HandlerError, OutcomeUnknown
from hostbus_sandbox import Access, Sandbox

from .job_folder import Ending, JobFolder
from .output import LARGE_LOG_BYTES, way_on
from .rights import Rights
from .supervisors import Supervisors

TIMEOUT_EXIT_CODE = 124
_MAX_NOTE_CHARACTERS = 500
_CHECK_FIRST = "It was not run again. Check what it did before you repeat it; job_output has what it printed."


@attrs.frozen
class Request:
    command: str
    timeout: float | None
    background: bool
    access: Access | None


class Runner:
    def __init__(self, sandbox: Sandbox, rights: Rights, log_bytes: int) -> None:
        self._sandbox = sandbox
        self.rights = rights
        self._log_bytes = log_bytes
        self._supervisors = Supervisors()
        # Where the system keeps it, since the PATH may lead into the workspace.
        self.bash = shutil.which("bash", path=os.defpath) or shutil.which("bash")

    def close(self) -> None:
        self._supervisors.close()

    async def run(self, ctx: Context, request: Request, *, recovering: bool) -> dict[str, Any]:
        job = JobFolder.of(ctx.origin.session, ctx.unique_id)
        try:
            if recovering and job.is_alive():
                await self._follow(ctx, job, request)
            if not (recovering and job.may_have_started()):
                await self._start(ctx, job, request)
        except asyncio.CancelledError:
            if not ctx.cancel_requested:
                raise  # The host is only shutting down, and the command goes on.
            job.cancel()
            await job.wait()
            if not job.may_have_started():
                raise
        ending = job.ending()
        if ending and ending.size > LARGE_LOG_BYTES:
            with suppress(asyncio.CancelledError, OSError):  # The command has ended, and its result stands.
                await in_thread(partial(job.drop_older_logs, self._log_bytes))
        return self._report(ctx, job, ending, request)

    async def _follow(self, ctx: Context, job: JobFolder, request: Request) -> None:
        if request.background:
            await ctx.to_background()
        await job.wait()

    async def _start(self, ctx: Context, job: JobFolder, request: Request) -> None:
        if ctx.cancel_requested:
            raise asyncio.CancelledError
        if self.bash is None:
            raise _not_started("bash is not installed.")
        for _ in range(2):  # A supervisor may have been killed just as it was handed the command.
            try:
                job.create()
                argv, access = [self.bash, "-c", "--", request.command], self.rights.needed(request.access)
                with await self._sandbox.launch(ctx.origin.session, argv, access=access) as launch, job.held() as fifo:
                    channel = self._supervisors.hand_over(job.path, fifo, launch, request.timeout)
            except OSError as error:
                raise _not_started(str(error)) from error
            try:
                await self._follow(ctx, job, request)
            except BaseException:
                channel.close()
                raise
            self._supervisors.take_back(channel)
            if job.may_have_started():
                return
        raise _not_started(f"its supervisor ended early. Check that {job.path} is writable and its disk not full.")

    def _report(self, ctx: Context, job: JobFolder, ending: Ending | None, request: Request) -> dict[str, Any]:
        if ending is None:
            raise OutcomeUnknown(
                "The command's end was not recorded: its supervisor was killed, the machine restarted or its folder "
                f"was deleted. Parts of it may still be running. {_CHECK_FIRST}"
            )
        if ending.cause == "signal":
            raise OutcomeUnknown(f"The command was stopped part-way, by a signal to its supervisor. {_CHECK_FIRST}")
        if ending.cause == "cancel":
            if ending.survivors or not ctx.cancel_requested:
                left = "some of its processes could not be ended" if ending.survivors else "it stopped part-way"
                raise OutcomeUnknown(f"The command was cancelled, and {left}. {_CHECK_FIRST}")
            raise asyncio.CancelledError
        output = job.log().excerpt(partial(way_on, ctx))
        if ending.cause == "failure":
            raise _not_started(" ".join([output.strip(), *ending.notes]).strip())
        value: dict[str, Any] = {"exit_code": ending.exit_code, "output": output}
        notes = []
        if ending.cause == "timeout":
            value |= {"exit_code": TIMEOUT_EXIT_CODE, "timed_out": True}
            notes.append(f"It was stopped at its timeout of {request.timeout:g} s.")
        if ending.survivors:
            notes.append("Some of its processes could not be ended, and may still be running.")
        if value["exit_code"] and (hint := self.rights.hint(output, request.access)):
            notes.append(hint)
        note = well_formed(" ".join([*notes, *ending.notes]))[:_MAX_NOTE_CHARACTERS]
        return value | {"note": note} if note else value


def _not_started(why: str) -> ToolError:
    return HandlerError("NOT_STARTED", f"The command did not start: {why}")
