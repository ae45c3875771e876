"""What a request has produced, on its way to a reader: a job tool, or the console."""

import attrs

from hostbus import Call, Result, Session, ToolError

from . import answers
from .handlers import Handler, Output
from .protocol import TOOL_NAME, work_of
from .records import Record

# These repeat a job's output, which a policy for that job's tool would not recognise under their names.
_RELAYS = (TOOL_NAME, "job_wait", "job_output", "job_kill")
_PAST_THE_END = 2**53


async def rescreened(session: Session, call_id: str | None, result: Result | None = None) -> Result | None:
    """A logged result, or *result* in its place, as the policies that are newer leave it. `None` if none is."""
    policy = session.host.policy
    logged = session.log.call(call_id) if call_id and policy.screens else None
    if not (logged and policy.has_screens_beyond(logged["screened_by"])):
        return None
    if not (result := result or session.log.result(logged["id"])):
        return None
    if logged["tool"] in _RELAYS:
        return Result.failure("RESULT_WITHHELD", "A policy was switched on after this was stored. Read the job itself.")
    return await policy.screen(session.logged_call(logged["id"]), result, logged["screened_by"])


@attrs.frozen
class Screen:
    """It gives everything as the post-execute policies of *session*'s host leave it. *handler* reads the output."""

    _session: Session
    _record: Record
    _handler: Handler | None

    async def outcome(self) -> Result:
        """A policy that was added after the request ended sees it now."""
        stored = answers.direct(self._record)
        return await self._session.host.policy.screen(self._work(), stored, self._record.screened_by)

    def _work(self) -> Call:
        return work_of(self._session, self._record.call_id)

    async def _read(self, offset: int) -> Output | None:
        if self._handler is None or self._handler.read_output is None or self._record.state == "queued":
            return None
        return await self._handler.read_output(self._work(), offset)

    async def output_size(self) -> int:
        """0 if the handler does not tell."""
        page = await self._read(_PAST_THE_END)
        return page.next_offset if page and page.next_offset < _PAST_THE_END else 0

    async def output(self, offset: int) -> Output | None:
        """`None` if the request has no output to read."""
        page = await self._read(offset)
        return page and attrs.evolve(page, text=await self.text(page.text))

    async def text(self, text: str) -> str:
        """Raises `ToolError` if it is withheld, or if the request's own host had a policy that this one lacks."""
        policy, logged = self._session.host.policy, self._session.log.call(self._record.call_id)
        had = f"{self._record.screened_by}\n{logged['screened_by'] if logged else ''}"
        if absent := set(had.splitlines()) - {"", *policy.screens.splitlines()}:
            names = ", ".join(sorted(absent))
            raise ToolError(
                "RESULT_WITHHELD",
                f"The output must pass the plugin {names}, which this host lacks. Read it from a program that has it.",
            )
        screened = await policy.screen(self._work(), Result({"output": text}))
        if screened.error:
            raise ToolError(screened.error.code, screened.error.message)
        return str(screened.value.get("output", "") if isinstance(screened.value, dict) else screened.value)
