"""The SDK's own server behind a token, on a listening socket that it inherits. Its arguments: descriptor, flavour."""

import asyncio
import socket
import sys
from pathlib import Path

import uvicorn
from mcp.server import MCPServer
from starlette.responses import Response

descriptor, flavour = sys.argv[1:]
server = MCPServer("web", log_level="CRITICAL")


@server.tool()
def repeat(text: str, times: int) -> str:
    return text * times


@server.tool()
async def hang() -> str:
    with Path("marks").open("a") as marks:
        print("hang", file=marks)
    await asyncio.Event().wait()


if flavour == "sse":
    inner = server.sse_app(sse_path="/mcp")
else:
    inner = server.streamable_http_app(json_response=flavour == "json")


async def app(scope, receive, send):
    headers = dict(scope.get("headers", ()))
    if scope["type"] == "http" and headers.get(b"authorization") != b"Bearer sesame":
        return await Response(status_code=401)(scope, receive, send)
    if flavour == "handshake" and headers.get(b"mcp-method") == b"server/discover":
        return await Response(status_code=400)(scope, receive, send)
    return await inner(scope, receive, send)


uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([socket.socket(fileno=int(descriptor))])
