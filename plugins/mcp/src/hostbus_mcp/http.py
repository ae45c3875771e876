"""MCP over Streamable HTTP, behind a bearer token."""

import asyncio
from pathlib import Path
from typing import Any

from mcp.server import Server
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from hostbus.strict_json import MAX_TEXT_BYTES
from hostbus_terminal import say
from hostbus_web import authority, find_token, has_bearer, listen, serve_app

from .exchange import DISCONNECTED


def build_app(server: Server[Any], token: str, address: str) -> ASGIApp:
    inner = server.streamable_http_app(host=address, max_request_body_size=MAX_TEXT_BYTES)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await inner(scope, receive, send)
        if not has_bearer(Headers(scope=scope), token):
            refusal = {"error": "invalid_token", "error_description": "Send the header Authorization: Bearer TOKEN."}
            return await JSONResponse(refusal, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
        # Before 2026-07-28 the SDK lets a call go on when its client has gone, and the result would count as delivered.
        disconnected = scope[DISCONNECTED] = asyncio.get_running_loop().create_future()
        try:
            return await inner(scope, receive, send)
        finally:
            disconnected.set_result(None)

    return app


async def serve_http(server: Server[Any], address: str, port: int, home: Path) -> None:
    token, place = find_token(home, "mcp")
    with listen(address, port) as listener:
        say(f"Serving http://{authority(listener)}/mcp with the bearer token in {place}", err=True)
        await serve_app(build_app(server, token, address), listener)
