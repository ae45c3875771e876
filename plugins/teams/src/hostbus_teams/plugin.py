"""Teams as a plugin."""

from collections.abc import AsyncIterator

import attrs

from hostbus import Host, Tool, hookimpl
from hostbus_bus import Handler
lazy from hostbus_web import Page

from . import records, tools
from .settings import Settings
lazy from .pages import page


@attrs.define(kw_only=True, eq=False)
class Teams(Settings):
    """Runs subagents with fixed roles in rounds, around a public log."""

    hostbus_needs = ("bus", "subagents")

    @hookimpl
    async def hostbus_lifespan(self, host: Host) -> AsyncIterator[None]:
        await records.migrate(host.store)
        yield

    @hookimpl
    async def hostbus_register_handlers(self) -> list[Handler]:
        return tools.handlers(self)

    @hookimpl
    async def hostbus_register_tools(self) -> list[Tool]:
        return [tools.teams]

    @hookimpl(optionalhook=True)
    async def hostbus_web_pages(self) -> list[Page]:
        return [page]
