"""Calling a server's tools: connecting again when need be, and never sending a call twice."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx2
from mcp import MCPError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.types import CONNECTION_CLOSED, INTERNAL_ERROR, PARSE_ERROR, CallToolResult

from hostbus import ConfigError, describe
from hostbus_bus import Context, HandlerError, OutcomeUnknown

from .connection import Connection, Unavailable
from .media import folder_of
from .results import value_of
from .servers import Server

_CHECK_FIRST = "It may or may not have taken effect, and it was not sent again. Check before you repeat it."
# The SDK also gives these codes to a broken stream, an unreadable answer and a proxy's error page.
_UNCERTAIN = (CONNECTION_CLOSED, INTERNAL_ERROR, PARSE_ERROR)


class Link:
    def __init__(self, name: str, locate: Callable[[], Server], workspace: Path, start_timeout: float) -> None:
        self.name = name
        self._locate = locate
        self._workspace = workspace
        self._start_timeout = start_timeout
        self._current: Connection | None = None
        self._open: set[Connection] = set()

    async def connect(self) -> Connection:
        """The working connection, or a new one. It raises `Unavailable`."""
        if self._current is None or not self._current.usable:
            try:
                new = self._current = Connection(self._locate(), self._workspace, self._start_timeout)
            except (ConfigError, ValueError) as error:
                raise Unavailable(str(error)) from None
            self._open.add(new)
            new.task.add_done_callback(lambda _: self._open.remove(new))
        connection = self._current
        await connection.ready()
        return connection

    async def close(self) -> None:
        for connection in self._open:
            connection.close()
        await asyncio.gather(*(connection.task for connection in self._open))

    async def call(self, tool: str, ctx: Context, arguments: dict[str, Any]) -> Any:
        try:
            try:
                result = await self._send(tool, ctx, arguments)
            except SessionNotFoundError:  # The server has restarted, and turned the call away unread.
                result = await self._send(tool, ctx, arguments)
        except (Unavailable, SessionNotFoundError) as error:
            message = f"The call did not run, because the MCP server {self.name} is unavailable: {error}."
            raise HandlerError("MCP_UNAVAILABLE", f"{message} Try again later, or tell the user.") from None
        return value_of(result, folder_of(ctx.origin.session), for_model=ctx.origin.root.from_model)

    async def _send(self, tool: str, ctx: Context, arguments: dict[str, Any]) -> CallToolResult:
        connection = await self.connect()
        percent = 0.0

        async def report(progress: float, total: float | None, message: str | None) -> None:
            nonlocal percent
            if total:
                percent = max(percent, min(100, 100 * progress / total))
            ctx.progress(percent, message or ("" if total else f"{progress:g} done"))

        with connection.in_use():
            try:
                return await connection.client.call_tool(tool, arguments, progress_callback=report)
            except asyncio.CancelledError:
                message = f"The MCP server {self.name} was told to stop, which MCP never confirms. {_CHECK_FIRST}"
                raise OutcomeUnknown(message, "CANCELLATION_UNCONFIRMED") from None
            except Exception as error:
                if isinstance(error, ConnectionClosedError | SessionNotFoundError) or connection.refusal:
                    connection.retire()
                raise self._verdict(error, connection.refusal) from error

    def _verdict(self, error: Exception, refusal: str) -> Exception:
        if isinstance(error, SessionNotFoundError):
            return SessionNotFoundError(error.code, error.message)
        if _never_left(error):
            return Unavailable("it does not accept connections")
        reason = f"{error}; {refusal}" if refusal else str(error)
        if isinstance(error, ConnectionClosedError):
            message = f"The connection to the MCP server {self.name} broke during the call. {_CHECK_FIRST}"
            return OutcomeUnknown(message, "MCP_CONNECTION_LOST")
        if not isinstance(error, MCPError):
            reason = describe(error)[:500]
        elif error.code not in _UNCERTAIN:
            return HandlerError("MCP_FAILED", f"The MCP server {self.name} refused the call: {reason}")
        return OutcomeUnknown(f"The MCP server {self.name} gave no result ({reason}). {_CHECK_FIRST}", "MCP_FAILED")


def _never_left(error: Exception) -> bool:
    """The SDK gives the same cause when it fails to resume a stream, but then with another message."""
    could_not_connect = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
    return could_not_connect and str(error).startswith("HTTP request failed")
