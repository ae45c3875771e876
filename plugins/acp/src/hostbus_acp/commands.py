"""`hostbus acp`."""

import asyncio
import os
import socket
import stat
from collections.abc import Sequence
from typing import Any, BinaryIO, cast

lazy from acp import Agent
lazy from acp.core import AgentSideConnection

from hostbus import ConfigError
from hostbus_terminal import claim_standard_streams, command, model_option, preset_option, signals

from .lines import MAX_LINE_BYTES, BoundedLines
lazy from .server import AcpServer


@command()
@preset_option
@model_option
async def acp(preset: str | None, models: Sequence[str]) -> None:
    """Serve the agent to an editor, over the Agent Client Protocol on stdin and stdout."""
    if any(stat.S_IFMT(os.fstat(stream).st_mode) not in (stat.S_IFIFO, stat.S_IFSOCK) for stream in (0, 1)):
        raise ConfigError("An editor starts `hostbus acp` and talks to it through pipes. Add it to your editor.")
    incoming, outgoing = claim_standard_streams()
    reader, writer = await _open_reader(incoming), await _open_writer(outgoing)
    server = AcpServer(preset, models)
    connection = AgentSideConnection(cast("Agent", server), writer, reader, listening=False)
    listening = asyncio.create_task(connection.listen())
    signals().on_shutdown = listening.cancel
    try:
        await asyncio.wait([listening])
    finally:
        signals().on_shutdown = lambda: None
        try:
            await server.close()  # First, since closing the connection would cancel the turns and their jobs.
        finally:
            await connection.close()


async def _open_reader(incoming: BinaryIO) -> asyncio.StreamReader:
    reader = asyncio.StreamReader(MAX_LINE_BYTES)
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), incoming)
    return BoundedLines(reader)


async def _open_writer(outgoing: BinaryIO) -> asyncio.StreamWriter:
    loop, unread = asyncio.get_running_loop(), asyncio.StreamReader()
    transport: asyncio.WriteTransport
    if stat.S_ISFIFO(os.fstat(outgoing.fileno()).st_mode):
        transport, protocol = await loop.connect_write_pipe(lambda: asyncio.StreamReaderProtocol(unread), outgoing)
    else:
        with outgoing:  # This socket may be stdin too, and a pipe's transport takes input for a hang-up.
            ours = socket.socket(fileno=os.dup(outgoing.fileno()))
        transport, protocol = await loop.connect_accepted_socket(lambda: _Deaf(unread), ours)
    return asyncio.StreamWriter(transport, protocol, None, loop)


class _Deaf(asyncio.StreamReaderProtocol):
    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        transport.pause_reading()
