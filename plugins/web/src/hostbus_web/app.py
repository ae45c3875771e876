"""The routes: a page, the stream of its later versions, and its actions."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import NamedTuple

from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Message

from hostbus import ConfigError, Host, HostbusError, describe
from hostbus.strict_json import dumps, well_formed

from .blocks import Block, Heading, Link, Notice
from .console import Console
from .pages import Page, Upload, Visit
from .rendering import render, shows_work
from .views import attention, jobs, presets, sessions, settings

logger = logging.getLogger("hostbus")
MAX_FIELD_BYTES = 1 << 20
MAX_FILES = 20
_BUSY_SECONDS = 0.5  # Output, and the death of a process, are not changes to the store.
_GAP_SECONDS = 0.1


class _Version(NamedTuple):
    html: str
    title: str
    status: int


def _explained(error: Exception) -> tuple[str, int]:
    if isinstance(error, HostbusError):
        return error.message, 400
    logger.error("A page of the console raised", exc_info=error)
    return f"This page has a fault: {describe(error)}", 500


def _bounded(request: Request, size: int, refusal: HTTPException) -> Request:
    """Starlette's own bound on a body gives an answer that does not name the limit."""
    if int(request.headers.get("content-length", 0)) > size:
        raise refusal

    async def receive() -> Message:
        nonlocal size
        message = await request.receive()
        if (size := size - len(message.get("body", b""))) < 0:
            raise refusal
        return message

    return Request(request.scope, receive)


class _Site:
    def __init__(self, console: Console, plugin_pages: Sequence[Page]) -> None:
        self._console = console
        self._plugin_pages = plugin_pages
        self._pages: dict[str, Page] = {}
        for page in (jobs.PAGE, sessions.PAGE, presets.PAGE, *plugin_pages, settings.PAGE):
            if page.name in (*self._pages, "static", "healthz"):
                raise ConfigError(f"Two pages of the console are named {page.name}. Switch one's plugin off.")
            self._pages[page.name] = page

    def _page(self, request: Request) -> Page:
        if page := self._pages.get(request.path_params.get("page", jobs.PAGE.name)):
            return page
        raise HTTPException(404, f"There is no such page. These are {', '.join(self._pages)}.")

    async def _host_for(self, page: Page, *, connect: bool) -> Host | None:
        """A plugin's page uses the console's host, which must have the policies that its preset has now."""
        if page not in self._plugin_pages:
            return None
        return await self._console.hosts.get(self._console.preset, self._console.workspace, connect=connect)

    async def _version(self, page: Page, values: Mapping[str, str]) -> _Version:
        try:
            visit = Visit(self._console, values, host=await self._host_for(page, connect=False))
            return await self._framed(page, await page.view(visit), 200)
        except Exception as error:
            message, status = _explained(error)
            return await self._framed(page, [Notice(message, "bad")], status)

    async def _framed(self, page: Page, blocks: Sequence[Block], status: int) -> _Version:
        heading = next((block for block in blocks if isinstance(block, Heading)), None)
        waiting = await attention.count(self._console)
        context = {
            "page": page,
            "pages": self._pages.values(),
            "blocks": blocks if heading else [Heading(page.title), *blocks],
            "waiting": waiting,
            "faults": self._console.faults,
        }
        title = f"{f'({waiting}) ' * bool(waiting)}{heading.title if heading else page.title} · hostbus"
        return _Version(render("body.html", context), title, status)

    async def show(self, request: Request) -> Response:
        page = self._page(request)
        html, title, status = await self._version(page, dict(request.query_params))
        context = {"page": page, "body": html, "title": title, "upload_bytes": self._console.settings.upload_bytes}
        return HTMLResponse(render("page.html", context), status)

    async def follow(self, request: Request) -> Response:
        return EventSourceResponse(self._versions(self._page(request), dict(request.query_params)))

    async def _versions(self, page: Page, values: Mapping[str, str]) -> AsyncIterator[dict[str, str | int]]:
        changes, sent = self._console.changes, None
        while True:
            mark, began = changes.mark(), time.monotonic()
            version = await self._version(page, values)
            took = time.monotonic() - began
            if version != sent:
                sent = version
                yield {"data": well_formed(dumps({"html": str(version.html), "title": version.title})), "retry": 1000}
            await asyncio.sleep(max(_GAP_SECONDS, min(4 * took, 2)))  # A busy store leaves most of the loop to work.
            await changes.after(mark, _BUSY_SECONDS if shows_work(version.html) else None)

    async def act(self, request: Request) -> Response:
        page = self._page(request)
        action = page.actions.get(request.path_params["action"])
        if action is None:
            raise HTTPException(404, "This page has no such action.")
        try:
            outcome = await action(await self._submitted(page, request))
        except HTTPException:
            raise
        except Exception as error:
            message, status = _explained(error)
            return JSONResponse({"error": well_formed(message)}, status)
        finally:
            self._console.changes.announce()
        if isinstance(outcome, Link):
            return JSONResponse({"message": well_formed(outcome.text), "go": outcome.url})
        return JSONResponse({"message": well_formed(outcome or "")})

    async def _submitted(self, page: Page, request: Request) -> Visit:
        limit = self._console.settings.upload_bytes
        too_large = HTTPException(413, f"Files may have {limit} bytes in all, which is `upload_bytes`.")
        values, uploads = {}, []
        bounded = _bounded(request, limit + 2 * MAX_FIELD_BYTES, too_large)
        async with bounded.form(max_files=MAX_FILES, max_part_size=MAX_FIELD_BYTES) as form:
            for name, value in form.multi_items():
                if not isinstance(value, UploadFile):
                    values[name] = value.replace("\r\n", "\n")
                elif value.filename:
                    uploads.append(Upload(value.filename, await value.read()))
        if sum(len(upload.data) for upload in uploads) > limit:
            raise too_large
        return Visit(self._console, values, uploads, await self._host_for(page, connect=True))


def build_app(console: Console, plugin_pages: Sequence[Page]) -> Starlette:
    site = _Site(console, plugin_pages)
    routes = [
        Mount("/static", StaticFiles(packages=[("hostbus_web", "static")])),
        Route("/", site.show),
        Route("/{page}", site.show),
        Route("/{page}/events", site.follow),
        Route("/{page}/{action}", site.act, methods=["POST"]),
    ]
    app = Starlette(routes=routes)
    app.router.redirect_slashes = False  # Behind a proxy, its redirect would lead from https to http.
    return app
