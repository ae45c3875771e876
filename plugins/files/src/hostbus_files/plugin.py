"""The file tools as a plugin."""

from collections.abc import AsyncIterator

import attrs

from hostbus import Ask, Call, Deny, Host, Tool, hookimpl, tool
from hostbus_sandbox import sandbox_of

from . import access, history, ripgrep
from .reading import Reader
from .searching import Searcher
from .writing import PLANNERS, Writer


@attrs.frozen(kw_only=True, eq=False)
class Files:
    """Reads, writes, edits and searches files, inside the sandbox's boundary."""

    search_timeout: float = attrs.field(default=60, validator=attrs.validators.gt(0))
    _access: access.Access = attrs.field(factory=access.Access, init=False)
    _writer: Writer = attrs.field(default=attrs.Factory(lambda self: Writer(self._access), takes_self=True), init=False)

    @hookimpl
    async def hostbus_lifespan(self, host: Host) -> AsyncIterator[None]:
        await host.store.migrate("files", history.MIGRATIONS)
        yield

    @hookimpl
    async def hostbus_register_tools(self) -> list[Tool]:
        looking, searcher = tool(read_only=True), Searcher(self._access, self.search_timeout)
        return [
            looking(Reader(self._access).read),
            *self._writer.tools(),
            looking(searcher.glob),
            looking(searcher.grep),
        ]

    @hookimpl
    async def hostbus_pre_execute(self, call: Call) -> Deny | Ask | None:
        return await self._access.judge(call) if call.tool in access.TOOLS else None

    @hookimpl
    async def hostbus_preview(self, call: Call) -> str | None:
        return await self._writer.preview(call) if call.tool in PLANNERS else None

    @hookimpl
    async def hostbus_doctor(self, host: Host) -> list[str]:
        searches = host.tools.get("glob") or host.tools.get("grep")
        return [ripgrep.MISSING] if searches and not sandbox_of(host).find_program("rg", host.workspace) else []
