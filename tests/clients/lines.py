"""A bare MCP client, one JSON-RPC message to a line, that does only what a test tells it to."""

import asyncio
import itertools
import json
import os
import socket
import sys
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

from hostbus_mcp.gateway import Gateway
from hostbus_mcp.server import build_server
from hostbus_mcp.stdio import serve_stdio

COMMAND = [sys.executable, "-P", "-m", "hostbus", "mcp"]
SITE = str(Path(__file__).with_name("site"))
OLD, NEW = "2025-11-25", "2026-07-28"
_LINE_BYTES = 1 << 24


class LineClient:
    """`heard` has the server's own requests and notifications."""

    def __init__(self, reader, writer, revision=OLD, name="test", capabilities=None):
        self.writer, self.revision = writer, revision
        self.heard = []
        self.last_id = None
        self._about = {
            "protocolVersion": revision,
            "clientInfo": {"name": name, "version": "1"},
            "capabilities": capabilities or {},
        }
        self._ids = itertools.count(1)
        self._replies = {}
        self.reading = asyncio.create_task(self._read(reader))

    async def _read(self, reader):
        async for line in reader:
            message = json.loads(line)
            if "method" in message or message["id"] is None:
                self.heard.append(message)
            elif not (reply := self._replies.pop(message["id"])).done():
                reply.set_result(message.get("result") or message.get("error") or {})

    def send(self, **message):
        self.writer.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def request(self, method, **params):
        """A future of the result, or of the error."""
        if self.revision == NEW:
            names = {"capabilities": "clientCapabilities"}
            envelope = {f"io.modelcontextprotocol/{names.get(key, key)}": value for key, value in self._about.items()}
            params["_meta"] = params.get("_meta", {}) | envelope
        self.last_id = next(self._ids)
        self.send(id=self.last_id, method=method, params=params)
        return self._replies.setdefault(self.last_id, asyncio.get_running_loop().create_future())

    async def greet(self):
        self.greeting = await (
            self.request("server/discover") if self.revision == NEW else self.request("initialize", **self._about)
        )
        if self.revision != NEW:
            self.send(method="notifications/initialized")

    def call(self, tool, arguments=None, **params):
        return self.request("tools/call", name=tool, arguments=arguments or {}, **params)

    async def fields(self, tool, **arguments):
        return (await self.call(tool, arguments))["structuredContent"]

    async def cancel(self, reason="MCP request cancelled by caller"):
        self.send(method="notifications/cancelled", params={"requestId": self.last_id, "reason": reason})
        await self.request("tools/list")

    def params_of(self, method):
        return [message["params"] for message in self.heard if message.get("method") == method]


@asynccontextmanager
async def connected(session, wait=None, **options):
    """A client of a server in this process."""
    ours, theirs = socket.socketpair()
    with theirs, closing(Gateway(session)) as gateway:
        streams = os.fdopen(os.dup(theirs.fileno()), "rb"), os.fdopen(os.dup(theirs.fileno()), "wb")
        serving = asyncio.create_task(serve_stdio(build_server(gateway, wait), *streams))
        client = LineClient(*await asyncio.open_connection(sock=ours, limit=_LINE_BYTES), **options)
        try:
            await client.greet()
            yield client
        finally:
            client.reading.cancel()
            client.writer.close()
            await serving


@asynccontextmanager
async def started(workspace, *arguments, **options):
    """A client of a real `hostbus mcp`, which is its `process`."""
    process = await asyncio.create_subprocess_exec(
        *COMMAND,
        *map(str, arguments),
        cwd=workspace,
        env=os.environ | {"PYTHONPATH": SITE},
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        limit=_LINE_BYTES,
    )
    client = LineClient(process.stdout, process.stdin, **options)
    client.process = process
    try:
        greeting = asyncio.create_task(client.greet())
        await asyncio.wait([greeting, client.reading], return_when=asyncio.FIRST_COMPLETED)
        assert not greeting.cancel(), "the server ended, or wrote something that is not JSON"
        yield client
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        process.stdin.close()
        await process.wait()
        await client.reading
