"""`hostbus acp`."""

import asyncio
import os
import stat
from collections.abc import Sequence
from typing import BinaryIO, cast

lazy from acp import Agent
lazy from acp.core import AgentSideConnection

from hostbus import ConfigError
from hostbus.commands.work import model_option
from hostbus.stdio import claim_standard_streams
from hostbus.terminal import command, preset_option, signals

from .lines import MAX_LINE_BYTES, BoundedLines
lazy from .server import AcpServer


@command()
@preset_option
@model_option
async def acp(preset: str | None, models: Sequence[str]) -> None:
    """Serve the agent to an editor, over the Agent Client Protocol on stdin and stdout."""
    if any(stat.S_IFMT(os.fstat(stream).st_mode) not in (stat.S_IFIFO, stat.S_IFSOCK) for stream in (0, 1)):
        raise ConfigError("An editor starts `hostbus acp` and talks to it through pipes. Add it to your editor.")
    reader, writer = await _as_streams(*claim_standard_streams())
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


async def _as_streams(incoming: BinaryIO, outgoing: BinaryIO) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(MAX_LINE_BYTES)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), incoming)
    protocol = asyncio.StreamReaderProtocol(asyncio.StreamReader())  # For its flow control; nothing is read.
    transport, _ = await loop.connect_write_pipe(lambda: protocol, outgoing)
    return BoundedLines(reader), asyncio.StreamWriter(transport, protocol, None, loop)
