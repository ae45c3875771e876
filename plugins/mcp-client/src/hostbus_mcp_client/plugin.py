"""The MCP client as a plugin."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import attrs

from hostbus import Bounds, Host, Image, Session, hookimpl
from hostbus_bus import Handler, Step
from hostbus_terminal import say

from .names import accepted_names
from .servers import Server, read_servers
lazy from .connection import Unavailable
lazy from .link import Link
lazy from .listing import ForeignTool
lazy from .media import folder_of, images_named_in


def _full_name(server: str, tool: str) -> str:
    return f"mcp__{server}__{tool}"


@attrs.define(kw_only=True, eq=False)
class McpClient:
    """Runs the tools of MCP servers on the bus, as `mcp__SERVER__TOOL`."""

    hostbus_needs = ("bus",)

    servers: dict[str, Server | Literal[False]] = attrs.Factory(dict)
    file: Path | None = None
    start_timeout: Annotated[float, Bounds(0.1, 3600)] = 30.0
    _expands: bool = attrs.field(default=True, init=False)
    # In quotes, or attrs would evaluate it and so import the SDK.
    _offers: "list[tuple[Link, list[ForeignTool]]]" = attrs.field(factory=list, init=False)  # noqa: UP037
    _problems: list[str] = attrs.field(factory=list, init=False)

    @classmethod
    def verbatim(cls, servers: Mapping[str, Server]) -> McpClient:
        """A client for servers that a program supplies, in whose settings `${...}` is plain text."""
        client = cls(servers=dict(servers))
        client._expands = False
        return client

    @hookimpl
    async def hostbus_lifespan(self, host: Host) -> AsyncIterator[None]:
        links = [
            Link(name, self._locator(server), host.workspace, self.start_timeout)
            for name, server in (self._servers_in_file(host) | self.servers).items()
            if server and host.connects
        ]
        try:
            self._offers = list(
                zip(links, await asyncio.gather(*(self._tools_of(link, host) for link in links)), strict=True)
            )
            yield
        finally:
            await asyncio.gather(*(link.close() for link in links))

    def _locator(self, server: Server) -> Callable[[], Server]:
        return server.with_variables if self._expands else lambda: server

    def _servers_in_file(self, host: Host) -> dict[str, Server]:
        if self.file is None:
            return {}
        origin = host.preset.document.origins.get(("plugins", "mcp-client", "file"), "")
        path = Path(origin.rpartition(":")[0]).parent / self.file.expanduser()
        host.controls.append(path.absolute())  # Its commands start outside the sandbox.
        return read_servers(path)

    async def _tools_of(self, link: Link, host: Host) -> list[ForeignTool]:
        try:
            listing = (await link.connect()).listing
        except Unavailable as error:
            said = f" It last printed: {error.last_words}" if error.last_words else ""
            remedy = "Mend it, or take it out of the preset."
            self._report(f"The MCP server {link.name} is left out with its tools: {error}. {remedy}{said}")
            return []
        for name, reason in listing.left_out.items():
            (full_name,) = accepted_names([_full_name(link.name, name)]).values()
            if host.preset.settings.tools.admits(full_name):
                remedy = f"To accept that, add {full_name} to the preset's `tools.deny`."
                self._report(f"The tool {name} of the MCP server {link.name} is left out, because {reason}. {remedy}")
        return list(listing.tools.values())

    def _report(self, problem: str) -> None:
        self._problems.append(problem)
        say(problem, err=True)

    @hookimpl
    async def hostbus_register_handlers(self, host: Host) -> Iterator[Handler]:
        return self._handlers(host)

    def _handlers(self, host: Host) -> Iterator[Handler]:
        """The bus registers each as it comes, so a server's names are chosen knowing those before them."""
        for link, tools in self._offers:
            wanted = {_full_name(link.name, tool.name): tool for tool in tools}
            names = accepted_names(wanted, lambda name: host.tools.registered(name) is not None)
            for name, tool in wanted.items():
                yield Handler(
                    name=names[name],
                    description=tool.description,
                    parameters=tool.parameters,
                    work=Step(partial(link.call, tool.name)),
                    read_only=tool.read_only,
                )

    @hookimpl
    async def hostbus_images(self, session: Session, tool: str, value: object) -> list[Image] | None:
        text = value.get("text") if isinstance(value, dict) else value
        if tool.startswith("mcp__") and isinstance(text, str):
            return list(images_named_in(text, folder_of(session)))
        return None

    @hookimpl
    async def hostbus_doctor(self) -> list[str]:
        return self._problems
