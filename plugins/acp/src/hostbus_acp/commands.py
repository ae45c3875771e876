"""`hostbus acp`."""

import asyncio
from collections.abc import Sequence
from typing import BinaryIO, cast

lazy from acp import Agent
lazy from acp.core import AgentSideConnection

from hostbus import ConfigError
from hostbus_terminal import claim_standard_streams, command, is_pipe, model_option, open_writer, preset_option, signals

from .lines import MAX_LINE_BYTES, BoundedLines
lazy from .server import AcpServer


@command()
@preset_option
@model_option
async def acp(preset: str | None, models: Sequence[str]) -> None:
    """Serve the agent to an editor, over the Agent Client Protocol on stdin and stdout."""
    incoming, outgoing = claim_standard_streams()
    if not (is_pipe(incoming) and is_pipe(outgoing)):
        raise ConfigError("An editor starts `hostbus acp` and talks to it through pipes. Add it to your editor.")
    reader, writer = await _open_reader(incoming), await open_writer(outgoing)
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
