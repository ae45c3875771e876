"""A limit on the length of a message, since the SDK joins the pieces of a line without end."""

import asyncio
from typing import Any

from hostbus_terminal import say

MAX_LINE_BYTES = 64 << 20


class BoundedLines(asyncio.StreamReader):
    """The lines of *source*, whose `limit` is `MAX_LINE_BYTES`. They end at a longer one, which nobody could answer."""

    def __init__(self, source: asyncio.StreamReader) -> None:
        super().__init__()
        self._source = source

    async def readuntil(self, separator: Any = b"\n") -> bytes:
        try:
            return await self._source.readuntil(separator)
        except asyncio.LimitOverrunError:
            say(f"An ACP message was longer than {MAX_LINE_BYTES >> 20} MiB, so its connection was closed.", err=True)
            return b""
