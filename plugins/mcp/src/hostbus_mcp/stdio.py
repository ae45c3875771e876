"""MCP on the standard streams, which nothing else in the process can then reach."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from io import BytesIO, TextIOWrapper
from typing import Any, BinaryIO

import anyio
from mcp.server import Server
from mcp.server.stdio import stdio_server

from hostbus_terminal import is_pipe, open_writer, say

MAX_LINE_BYTES = 64 << 20
_CHUNK_BYTES = 1 << 20


async def serve_stdio(server: Server[Any], incoming: BinaryIO, outgoing: BinaryIO) -> None:
    """Serve until the client closes its end. Pipes go on the event loop: the SDK's threads cost three hops a call."""
    loop = asyncio.get_running_loop()
    lines: Any
    writer: Any
    async with AsyncExitStack() as streams:
        if is_pipe(incoming):
            reader = asyncio.StreamReader(_CHUNK_BYTES)
            source, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), incoming)
            streams.callback(source.close)
            lines = _lines(reader.read)
        else:
            lines = _lines(anyio.wrap_file(streams.enter_context(incoming)).read1)
        if is_pipe(outgoing):
            sink = await open_writer(outgoing)
            streams.callback(sink.close)
            writer = _Writer(sink)
        else:
            writer = anyio.wrap_file(streams.enter_context(TextIOWrapper(outgoing, "utf-8", newline="\n")))
        async with stdio_server(lines, writer) as (read_stream, write_stream):
            await server.run(read_stream, write_stream, server.create_initialization_options())


async def _lines(read: Callable[[int], Awaitable[bytes]]) -> AsyncIterator[str]:
    """Not `readline`: on a file it has no limit, and on a pipe it gives the end of a long line as a line."""
    line = bytearray()
    with suppress(ConnectionError):
        while chunk := await read(_CHUNK_BYTES) or (b"\n" if line else b""):
            for piece in BytesIO(chunk):
                if len(line) <= MAX_LINE_BYTES:
                    line += piece
                if not piece.endswith(b"\n"):
                    continue
                if len(line) > MAX_LINE_BYTES:
                    say(f"A message was dropped, since it is longer than {MAX_LINE_BYTES >> 20} MiB.", err=True)
                elif not line.isspace():
                    yield line.decode("utf-8-sig", "replace")
                line.clear()


class _Writer:
    """As much of a text file as the SDK uses."""

    def __init__(self, sink: asyncio.StreamWriter) -> None:
        self._sink = sink

    async def write(self, text: str) -> None:
        if not self._sink.is_closing():
            self._sink.write(text.encode())

    async def flush(self) -> None:
        pass
