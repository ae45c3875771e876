"""The agent's side of ACP: the requests of an editor."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from acp import PROTOCOL_VERSION, Client, RequestError, schema

from hostbus import ConfigError, HostbusError, home_folder, open_store, require_session
from hostbus_mcp_client import McpClient, Server
from hostbus_terminal import preset_for

from . import updates
from .sessions import EditorSession


class AcpServer:
    _editor: Client

    def __init__(self, preset: str | None, models: Sequence[str]) -> None:
        self._preset = preset
        self._models = models
        self._sessions: dict[str, EditorSession] = {}
        self._loading = asyncio.Lock()

    def on_connect(self, conn: Client) -> None:
        self._editor = conn

    async def close(self) -> None:
        sessions, self._sessions = self._sessions, {}
        for outcome in await asyncio.gather(*(each.close() for each in sessions.values()), return_exceptions=True):
            if outcome:
                raise outcome

    async def initialize(self, protocol_version: int, **_: Any) -> schema.InitializeResponse:
        capabilities = schema.AgentCapabilities(
            load_session=True,
            prompt_capabilities=schema.PromptCapabilities(embedded_context=True),
            mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
            session_capabilities=schema.SessionCapabilities(close=schema.SessionCloseCapabilities()),
        )
        return schema.InitializeResponse(
            protocol_version=PROTOCOL_VERSION, agent_capabilities=capabilities, agent_info=updates.identity()
        )

    async def new_session(self, cwd: str, mcp_servers: Sequence[Any] = (), **_: Any) -> schema.NewSessionResponse:
        with _reported():
            opened = await self._open(cwd, None, mcp_servers)
        return schema.NewSessionResponse(session_id=opened.session.id)

    async def load_session(self, cwd: str, session_id: str, mcp_servers: Sequence[Any] = (), **_: Any) -> None:
        async with open_store(home_folder()) as store:
            try:
                require_session(store, session_id)
            except ConfigError:
                raise RequestError.session_not_found(session_id) from None
        with _reported():
            async with self._loading:
                opened, workspace = self._sessions.get(session_id), _folder(cwd)
                if opened is None or opened.session.workspace != workspace:
                    await self.close_session(session_id)
                    opened = await self._open(cwd, session_id, mcp_servers)
        await opened.replay()
        if opened.session.workspace != workspace:
            notice = f"\n\n[This session has unfinished work in {opened.session.workspace}, so it stays there.]"
            await opened.send(updates.agent_text(notice))

    async def close_session(self, session_id: str, **_: Any) -> None:
        if opened := self._sessions.pop(session_id, None):
            await opened.stop()
            await opened.close()

    async def prompt(self, session_id: str, prompt: Sequence[object], **_: Any) -> schema.PromptResponse:
        if session_id not in self._sessions:
            raise RequestError.session_not_found(session_id)
        with _reported():
            stop_reason = await self._sessions[session_id].take_turn(updates.prompt_text(prompt))
        return schema.PromptResponse(stop_reason=stop_reason)

    async def cancel(self, session_id: str, **_: Any) -> None:
        if opened := self._sessions.get(session_id):
            opened.cancel()

    async def _open(self, cwd: str, session_id: str | None, mcp_servers: Sequence[Any] | None) -> EditorSession:
        plugins = [McpClient.verbatim({each.name: _server(each) for each in mcp_servers})] if mcp_servers else []
        opened = EditorSession(self._editor, self._models)
        await opened.open(await preset_for(self._preset, session_id), _folder(cwd), session_id, plugins)
        self._sessions[opened.session.id] = opened
        return opened


def _folder(cwd: str) -> Path:
    if "\0" in cwd or not Path(cwd).is_absolute():
        raise ConfigError(f"cwd must be an absolute path, unlike {cwd!r}.")
    return Path(cwd).resolve()


def _server(given: Any) -> Server:
    match given:
        case schema.McpServerStdio() if given.command:
            env = {each.name: each.value for each in given.env}
            return Server(command=given.command, args=tuple(given.args), env=env)
        case schema.HttpMcpServer() | schema.SseMcpServer() if given.url:
            return Server(url=given.url, headers={each.name: each.value for each in given.headers}, type=given.type)
    raise ConfigError(f"The MCP server {given.name} has neither a command nor a URL.")


@contextmanager
def _reported() -> Iterator[None]:
    """Editors show an error's message, so ours goes there."""
    try:
        yield
    except HostbusError as error:
        kind = RequestError.invalid_params() if isinstance(error, ConfigError) else RequestError.internal_error()
        raise RequestError(kind.code, error.message, {"code": error.code}) from error
