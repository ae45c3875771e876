"""MCP over Streamable HTTP, behind a bearer token."""

import asyncio
import hmac
import os
import secrets
import socket
import tempfile
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

import uvicorn
from mcp.server import Server
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from hostbus import ConfigError
from hostbus.terminal import say

from .exchange import DISCONNECTED

TOKEN_VARIABLE = "HOSTBUS_MCP_TOKEN"
_SHORTEST_TOKEN = 16


def find_token(home: Path) -> tuple[str, str]:
    """The token and where it is: in the environment, else in a file that is made on first use."""
    if TOKEN_VARIABLE in os.environ:
        token, place = os.environ[TOKEN_VARIABLE].strip(), f"${TOKEN_VARIABLE}"
    else:
        path = home / "mcp-token"
        try:
            if not path.exists():
                home.mkdir(0o700, parents=True, exist_ok=True)
                with tempfile.NamedTemporaryFile(dir=home, buffering=0) as draft, suppress(FileExistsError):
                    draft.write(secrets.token_urlsafe().encode())
                    path.hardlink_to(draft.name)  # Whole or not at all, even if two servers start together.
            token, place = path.read_text("utf-8-sig", "replace").strip(), str(path)
        except OSError as error:
            raise ConfigError(f"The token file {path} is unusable: {error.strerror}") from error
    if len(token) < _SHORTEST_TOKEN or not all("!" <= character <= "~" for character in token):
        raise ConfigError(f"The token in {place} must be {_SHORTEST_TOKEN} or more ASCII characters, with no space.")
    return token, place


def build_app(server: Server[Any], token: str, address: str) -> ASGIApp:
    inner = server.streamable_http_app(host=address)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await inner(scope, receive, send)
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), token.encode()):
            refusal = {"error": "invalid_token", "error_description": "Send the header Authorization: Bearer TOKEN."}
            return await JSONResponse(refusal, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
        # Before 2026-07-28 the SDK lets a call go on when its client has gone, and the result would count as delivered.
        disconnected = scope[DISCONNECTED] = asyncio.get_running_loop().create_future()
        try:
            return await inner(scope, receive, send)
        finally:
            disconnected.set_result(None)

    return app


class _WebServer(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # The command has its own.


def listen(address: str, port: int) -> socket.socket:
    try:
        return socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    except OSError as error:
        raise ConfigError(f"Cannot listen on {address} port {port}: {error.strerror}") from error


async def serve_app(app: ASGIApp, listener: socket.socket) -> None:
    """Serve until cancelled."""
    config = uvicorn.Config(app, log_level="critical", ws="none", interface="asgi3", timeout_graceful_shutdown=0)
    web = _WebServer(config)
    serving = asyncio.create_task(web.serve([listener]))
    try:
        await asyncio.shield(serving)
    finally:
        web.should_exit = True
        await serving


async def serve_http(server: Server[Any], address: str, port: int, home: Path) -> None:
    token, place = find_token(home)
    with listen(address, port) as listener:
        name = f"[{address}]" if ":" in address else address
        say(f"Serving http://{name}:{listener.getsockname()[1]}/mcp with the bearer token in {place}", err=True)
        await serve_app(build_app(server, token, address), listener)
