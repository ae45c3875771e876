"""For a command that speaks a protocol on its standard streams."""

import asyncio
import os
import socket
import stat
import sys
from pathlib import Path
from typing import Any, BinaryIO


def claim_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Return private copies of stdin and stdout. From now on, in children too, stdin is empty and stdout is stderr.

    Call it before plugins load, since they can print as they do.
    """
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return incoming, outgoing


async def open_writer(outgoing: BinaryIO) -> asyncio.StreamWriter:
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


def is_pipe(stream: BinaryIO) -> bool:
    """Whether the event loop can serve it: a pipe or a socket."""
    mode = os.fstat(stream.fileno()).st_mode
    return sys.platform != "win32" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))
