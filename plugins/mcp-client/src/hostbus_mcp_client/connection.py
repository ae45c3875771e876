"""One connection to a server, from its start to its end."""

import asyncio
import logging
import os
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, TextIO

import anyio
import httpx2
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError
from mcp.types import Implementation

from hostbus import describe

from .bounds import BOUNDED_UTF_8, MAX_MESSAGE_BYTES, bound_body
from .listing import Listing
from .servers import Server

_CONNECT_SECONDS = 30
_CLOSE_SECONDS = 6
_LAST_WORDS_BYTES = 600
_REASON_CHARACTERS = 500

# The SDK logs a traceback for each stray line that a server prints, and Python would show those on stderr.
logging.getLogger("mcp.client").addHandler(logging.NullHandler())


class Unavailable(Exception):
    """The server did not start. `last_words` is the end of its stderr, which is for the operator alone."""

    def __init__(self, reason: str, last_words: str = "") -> None:
        super().__init__(reason)
        self.last_words = last_words


class Connection:
    """It lives in a task of its own, since the SDK's contexts must be left by the task that entered them."""

    client: Client

    def __init__(self, server: Server, workspace: Path, start_timeout: float) -> None:
        self.listing = Listing(server.offers)
        self.usable = True
        self.refusal = ""  # The last HTTP error, whose status the SDK does not pass on.
        self._server = server
        self._workspace = workspace
        self._start_timeout = start_timeout
        self._stderr: TextIO | None = None
        self._users = 0
        self._failure: Unavailable | None = None
        self._decided = asyncio.Event()
        self._scope = anyio.CancelScope()
        self._finished = asyncio.Event()
        self.task = asyncio.create_task(self._live())

    async def ready(self) -> None:
        await self._decided.wait()
        if self._failure:
            raise self._failure

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if not self.usable:
                self.retire()

    def retire(self) -> None:
        """Take no new calls, and end when those in flight have."""
        self.usable = False
        if not self._users:
            self._finished.set()

    def close(self) -> None:
        self._fail("the host is shutting down")
        self.usable = False
        self._finished.set()
        self._scope.deadline = min(self._scope.deadline, anyio.current_time() + _CLOSE_SECONDS)

    def _fail(self, reason: str) -> None:
        if not self._decided.is_set():
            self.usable = False
            self._failure = Unavailable(reason, self._last_words())
            self._decided.set()
            self._scope.cancel()

    async def _live(self) -> None:
        too_late = f"it did not start within {self._start_timeout:g} s (`start_timeout`)"
        timer = asyncio.get_running_loop().call_later(self._start_timeout, self._fail, too_late)
        identity = Implementation(name="hostbus", version=version("hostbus"))
        # A result that breaks its tool's output schema is still the result of work that ran.
        self.client = Client(
            self._transport(), client_info=identity, middleware=[self.listing.sift], validate_tool_results=False
        )
        with tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace") as self._stderr:
            try:
                with self._scope:
                    async with self.client:
                        await self.listing.read(self.client)
                        self._decided.set()
                        await self._finished.wait()
            except Exception as error:
                self._fail(self.refusal or _reason(error))
            finally:
                timer.cancel()
                self._fail("the connection ended")
                self.usable = False

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        """Messages pass through us, so that we know of a server that exits while idle before we send it a call."""
        forward, incoming = anyio.create_memory_object_stream[Any]()

        async def relay(messages: Any) -> None:
            with forward, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in messages:
                    await forward.send(message)
            self.retire()

        with forward, incoming:
            async with AsyncExitStack() as stack:
                messages, outgoing = await self._open(stack)
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(relay, messages)
                    yield incoming, outgoing
                    tasks.cancel_scope.cancel()

    async def _open(self, stack: AsyncExitStack) -> Any:
        server = self._server
        if server.command:
            assert self._stderr
            folder = self._workspace / Path(server.cwd).expanduser()
            # `python -m` looks first in its folder, where a model can write, and servers run outside the sandbox.
            env = ({"PYTHONSAFEPATH": "1"} if "-m" in server.args and not server.cwd else {}) | server.env
            program = StdioServerParameters(
                command=server.command, args=list(server.args), env=env, cwd=folder, encoding=BOUNDED_UTF_8
            )
            return await stack.enter_async_context(stdio_client(program, self._stderr))
        http = httpx2.AsyncClient(
            headers=server.headers,
            timeout=httpx2.Timeout(_CONNECT_SECONDS, read=None, pool=None),  # A call may be silent for hours.
            event_hooks={"response": [self._note_status, bound_body]},
        )
        if server.type == "sse":
            return await stack.enter_async_context(
                sse_client(server.url, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=MAX_MESSAGE_BYTES)
            )
        await stack.enter_async_context(http)
        return await stack.enter_async_context(
            streamable_http_client(
                server.url, http_client=http, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
            )
        )

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST" or self._server.type == "sse":
            self.refusal = f"it answered HTTP {response.status_code} {response.reason_phrase}" * response.is_error

    def _last_words(self) -> str:
        if self._stderr is None or self._stderr.closed:
            return ""
        file = self._stderr.buffer
        file.seek(max(0, file.seek(0, os.SEEK_END) - _LAST_WORDS_BYTES))
        return " ".join(file.read().decode(errors="replace").split())


def _reason(error: BaseException) -> str:
    match error:
        case BaseExceptionGroup():
            return _reason(error.exceptions[0])
        case ConnectionClosedError(__cause__=None):
            return "it exited or closed the connection"
        case ConnectionClosedError(__cause__=BaseException() as cause):
            return describe(cause)
    return describe(error)[:_REASON_CHARACTERS]
