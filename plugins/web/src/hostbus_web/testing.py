"""Test a page through a real console on loopback. Use it with the fixture `hostbus_home`."""

import html
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import httpx2

from hostbus import Host, home_folder
from hostbus.testing import require_program

from .loading import open_console
from .server import served

if TYPE_CHECKING:
    from playwright.async_api import Page as Tab

_QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@asynccontextmanager
async def browser_tab(url: str) -> AsyncIterator[Tab]:
    """A Playwright page at *url*, in the `chromium` on the PATH."""
    from playwright.async_api import async_playwright

    chromium = require_program("chromium")
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=chromium, args=_QUIET) as browser,
    ):
        tab = await browser.new_page(base_url=url, viewport={"width": 1280, "height": 800})
        await tab.goto(url)
        yield tab


@attrs.frozen
class Client:
    """`url` signs a browser in, `http` has the token, and `host` is that of the console's preset."""

    url: str
    http: httpx2.AsyncClient
    host: Host

    async def text(self, path: str) -> str:
        """What the page at *path* says, without its markup. It must load with no error."""
        response = await self.http.get(path)
        main = response.text.partition("<main")[2].partition(">")[2]
        text = " ".join(html.unescape(re.sub(r"<[^>]*>", " ", main)).split())
        assert response.status_code == 200, text or response.text
        return text

    async def act(self, action: str, /, **values: object) -> dict[str, Any]:
        """Run `PAGE/ACTION`. The answer has `message` and perhaps `go`, or else `error`."""
        response = await self.http.post(f"/{action}", data={name: str(value) for name, value in values.items()})
        return dict(response.json())


@asynccontextmanager
async def serve_console(
    preset: str | Path, workspace: Path, *, plugins: Sequence[object] = ()
) -> AsyncIterator[Client]:
    """Serve the store in HOSTBUS_HOME with the pages of *preset*, and with *plugins* on every host."""
    async with (
        open_console(str(preset), home_folder(), workspace, plugins) as (console, pages),
        served(console, pages, 0) as address,
    ):
        headers = {"Authorization": f"Bearer {address.token}"}
        async with httpx2.AsyncClient(base_url=address.origin, headers=headers, timeout=60, trust_env=False) as http:
            yield Client(address.url, http, await console.hosts.get(console.preset, workspace))
