"""The bus as a plugin."""

from collections.abc import AsyncIterator
from typing import Any

import attrs

from hostbus import Call, Host, Job, Result, Session, Tool, hookimpl

from . import hookspecs, records, recovery
from .bus import Bus
from .jobs import RequestJob
from .protocol import MAX_MESSAGE_NODES, TOOL_NAME, Envelope, Message
from .settings import Settings
from .submission import on_accepted

_DESCRIPTION = """\
Send one message to the execution bus. A "request", with the payload {"handler": NAME, "input": {...}}, runs a handler \
and returns its snapshot when the work has ended, however long that takes, so never poll. The same requestId joins \
that run or replays its result, and never runs it again. "status", "result" and "cancel", with the payload {}, return \
the snapshot at once. A handler is also a tool of its own name, whose parameters are its input."""


@attrs.define(kw_only=True, eq=False)
class BusPlugin(Settings):
    """The execution bus: runs handlers once per request, and waits for them in place of the model."""

    hostbus_hookspecs = hookspecs
    _bus: Bus | None = attrs.field(default=None, init=False)

    @property
    def bus(self) -> Bus:
        assert self._bus, "the host has not started"
        return self._bus

    @hookimpl
    async def hostbus_lifespan(self, host: Host) -> AsyncIterator[None]:
        await host.store.migrate("bus", records.MIGRATIONS)
        self._bus = Bus(host, self, RequestJob)
        yield

    @hookimpl
    async def hostbus_register_tools(self, host: Host) -> list[Tool]:
        for hook in reversed(host.hooks["hostbus_register_handlers"]):
            with host.loading(hook.plugin):
                for handler in await hook.answer({"host": host}) or ():
                    self.bus.register(handler)
        return [
            Tool(
                name=TOOL_NAME,
                description=_DESCRIPTION,
                parameters=Envelope(),
                run=self._receive,
                durable=True,
                max_nodes=MAX_MESSAGE_NODES,
            )
        ]

    async def _receive(self, call: Call, message: Message) -> Any:
        return await self.bus.receive(call, message, None if call.parent else on_accepted.get())

    @hookimpl
    async def hostbus_job_find(self, session: Session, job_id: str) -> Job | None:
        return RequestJob(self.bus, session, job_id) if await self.bus.find(session, job_id) else None

    @hookimpl
    async def hostbus_answer_call(self, call: Call) -> Result | None:
        return await recovery.answer_call(self.bus, call)

    @hookimpl
    async def hostbus_withdraw(self, call: Call | None) -> None:
        if call:
            await recovery.withdraw(self.bus, call)

    @hookimpl
    async def hostbus_resume(self, session: Session) -> None:
        await recovery.resume(self.bus, session)

    @hookimpl
    async def hostbus_shutdown(self) -> None:
        if self._bus:
            await self._bus.close()
