"""A request, as the job service and the job tools see it."""

import asyncio
from contextlib import suppress
from typing import Any

import attrs

from hostbus import Call, Session, ToolError

from . import answers, delivery
from .bus import Bus
from .records import Record
from .screen import Screen


@attrs.frozen(eq=False)
class RequestJob:
    """Its id is the request's. It holds no state, so it serves a request of any process."""

    _bus: Bus
    session: Session
    id: str

    @property
    def outlives_host(self) -> bool:
        run = self._bus.runs.get((self.session.number, self.id))
        return run is None or bool(run.record.recoverable)

    async def _find(self, call: Call) -> Record | None:
        record = await self._bus.find(self.session, self.id)
        if record and record.is_nested and not record.background and not call.parent:
            # Its result is its parent's to pass on, under the policy for that.
            raise ToolError("NOT_FOUND", f"{self.id} is a step of the job {record.parent_id}. Ask for that job.")
        return record

    async def _look(self, call: Call) -> Record:
        await self._find(call)
        return await delivery.look(self._bus, call, self.id)

    async def ended(self, timeout: float) -> bool:
        run = self._bus.runs.get((self.session.number, self.id))
        if run and not run.stopped():
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await run.until(run.stopped)
        return run is None or run.stopped()

    async def wait(self, call: Call, timeout: float | None) -> dict[str, Any]:
        bus = self._bus
        record = await self._find(call)
        if record and not record.ended:
            if bus.is_orphan(record):  # Outside the timeout, which must not cut a recovery's policy short.
                await bus.take_over(self.session, record)
            with bus.callers.waiting(call, self.id, cancels=False), suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await bus.follow(call, self.id, to_end=True)
        return answers.report(await self._look(call))

    async def output(self, call: Call, offset: int) -> dict[str, Any]:
        record = await self._look(call)
        try:
            page = await Screen(self.session, record, self._bus.handlers.get(record.handler)).output(offset)
        except ToolError:
            call.entry.with_result.clear()
            raise
        if page is None:
            return answers.report(record)
        report = answers.report(record) | {"output": page.text, "next_offset": page.next_offset, "more": page.more}
        if isinstance(result := report.get("result"), dict):
            result.pop("output", None)  # The page stands in for it.
        return report

    async def kill(self, call: Call) -> dict[str, Any]:
        if record := await self._find(call):
            await self._bus.cancel(self.session, record)
        return answers.report(await self._look(call))
