"""Serving HTTP behind a token, for the console and for MCP."""

import asyncio
import hmac
import os
import secrets
import socket
import tempfile
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
lazy import ssl

import uvicorn
from starlette.datastructures import Headers
from starlette.types import ASGIApp

from hostbus import ConfigError

_SHORTEST_TOKEN = 16


def find_token(home: Path, service: str) -> tuple[str, str]:
    """The token and where it is: in `HOSTBUS_SERVICE_TOKEN`, else in a file that is made on first use."""
    if (variable := f"HOSTBUS_{service.upper()}_TOKEN") in os.environ:
        token, place = os.environ[variable].strip(), f"${variable}"
    else:
        path = home / f"{service}-token"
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


def is_secret(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.strip().encode(errors="replace"), secret.encode())


def has_bearer(headers: Headers, token: str) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and is_secret(given, token)


def listen(address: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    except OSError as error:
        raise ConfigError(f"Cannot listen on {address} port {port}: {error.strerror}") from error
    # Connections inherit it. asyncio sets it only on its own sockets, and without it a reply can wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def authority(listener: socket.socket) -> str:
    """`ADDRESS:PORT`, as a URL has it."""
    address, port, *_ = listener.getsockname()
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stopped = asyncio.Event()

    async def main_loop(self) -> None:
        """uvicorn's own wakes ten times a second, to look at `should_exit` and to renew the Date header."""
        await self.stopped.wait()

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # The command has its own.


async def serve_app(app: ASGIApp, listener: socket.socket, tls: ssl.SSLContext | None = None) -> None:
    """Serve until cancelled."""
    config = uvicorn.Config(app, log_level="critical", ws="none", interface="asgi3", timeout_graceful_shutdown=0)
    config.load()
    config.ssl = tls
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        await asyncio.shield(serving)
    finally:
        server.should_exit = True
        server.stopped.set()
        await serving
