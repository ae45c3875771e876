"""The HTTP server, in the test's own process."""

import asyncio
from contextlib import asynccontextmanager, closing

from hostbus_mcp.gateway import Gateway
from hostbus_mcp.http import build_app, listen, serve_app
from hostbus_mcp.server import build_server

TOKEN = "a-token-for-the-tests"


@asynccontextmanager
async def served(session, *, supply_token=False):
    """Yield the URL. With *supply_token* each request gets the token on its way in, for a client that can send none."""
    with listen("127.0.0.1", 0) as listener, closing(Gateway(session)) as gateway:
        app = build_app(build_server(gateway, None), TOKEN, "127.0.0.1")

        async def with_token(scope, receive, send):
            header = (b"authorization", f"Bearer {TOKEN}".encode())
            await app(scope | {"headers": [*scope.get("headers", ()), header]}, receive, send)

        serving = asyncio.create_task(serve_app(with_token if supply_token else app, listener))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            serving.cancel()
            await asyncio.wait([serving])
