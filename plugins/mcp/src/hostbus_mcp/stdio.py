"""MCP on the standard streams, which nothing else in the process can then reach."""

import asyncio
import os
import socket
import stat
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from io import TextIOWrapper
from typing import Any, BinaryIO

import anyio
from mcp.server import Server
from mcp.server.stdio import stdio_server

MAX_LINE_BYTES = 64 << 20


async def serve_stdio(server: Server[Any], incoming: BinaryIO, outgoing: BinaryIO) -> None:
    """Serve until the client closes its end. Pipes go on the event loop: the SDK's threads cost three hops a call."""
    loop = asyncio.get_running_loop()
    lines: Any
    writer: Any
    async with AsyncExitStack() as streams:
        if _is_pipe(incoming):
            reader = asyncio.StreamReader(MAX_LINE_BYTES)
            source, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), incoming)
            streams.callback(source.close)
            lines = _lines(reader)
        else:
            lines = (_decoded(line) async for line in anyio.wrap_file(streams.enter_context(incoming)))
        if _is_pipe(outgoing):
            sink = await _open_sink(outgoing)
            streams.callback(sink.close)
            writer = _Writer(sink)
        else:
            writer = anyio.wrap_file(streams.enter_context(TextIOWrapper(outgoing, "utf-8", newline="\n")))
        async with stdio_server(lines, writer) as (read_stream, write_stream):
            await server.run(read_stream, write_stream, server.create_initialization_options())


async def _open_sink(outgoing: BinaryIO) -> asyncio.WriteTransport:
    loop = asyncio.get_running_loop()
    if stat.S_ISFIFO(os.fstat(outgoing.fileno()).st_mode):
        return (await loop.connect_write_pipe(asyncio.Protocol, outgoing))[0]
    with outgoing:  # This socket may be stdin too, and a pipe's transport takes input for a hang-up.
        return (await loop.connect_accepted_socket(_Deaf, socket.socket(fileno=os.dup(outgoing.fileno()))))[0]


class _Deaf(asyncio.Protocol):
    def connection_made(self, transport: Any) -> None:
        transport.pause_reading()


def _is_pipe(stream: BinaryIO) -> bool:
    mode = os.fstat(stream.fileno()).st_mode
    return sys.platform != "win32" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))


def _decoded(line: bytes) -> str:
    return line.decode("utf-8-sig", "replace")


async def _lines(reader: asyncio.StreamReader) -> AsyncIterator[str]:
    with suppress(ConnectionError):
        while not reader.at_eof():
            try:
                line = await reader.readline()
            except ValueError:
                print(f"A message was dropped, since it is longer than {MAX_LINE_BYTES} bytes.", file=sys.stderr)
                continue
            if line.strip():
                yield _decoded(line)


class _Writer:
    """As much of a text file as the SDK uses."""

    def __init__(self, sink: asyncio.WriteTransport) -> None:
        self._sink = sink

    async def write(self, text: str) -> None:
        if not self._sink.is_closing():
            self._sink.write(text.encode())

    async def flush(self) -> None:
        pass
