"""A console on a socket."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple
from urllib.parse import quote

from hostbus import ConfigError, describe

from .app import build_app
from .console import Console
from .guard import Guard
from .pages import Page
from .serving import authority, find_token, listen, serve_app
from .settings import Settings


class Address(NamedTuple):
    origin: str
    token: str

    @property
    def url(self) -> str:
        return f"{self.origin}/?token={quote(self.token, safe='')}"


def _tls(settings: Settings) -> ssl.SSLContext | None:
    if settings.certificate is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        key = settings.private_key and settings.private_key.expanduser()
        context.load_cert_chain(settings.certificate.expanduser(), key, password="")
    except OSError as error:
        raise ConfigError(f"Cannot use the certificate {settings.certificate} and its key: {describe(error)}") from None
    return context


@asynccontextmanager
async def served(console: Console, plugin_pages: Sequence[Page], port: int) -> AsyncIterator[Address]:
    settings = console.settings
    tls, (token, _) = _tls(settings), find_token(console.home, "web")
    with listen(settings.bind, port) as listener:
        scheme, default_port = ("https", ":443") if tls else ("http", ":80")
        names = (authority(listener), f"localhost:{listener.getsockname()[1]}")
        origins = [*settings.origins, *(f"{scheme}://{name}".removesuffix(default_port) for name in names)]
        serving = asyncio.create_task(serve_app(Guard(build_app(console, plugin_pages), token, origins), listener, tls))
        try:
            yield Address(origins[0], token)
        finally:
            serving.cancel()
            with suppress(asyncio.CancelledError):
                await serving
