"""A limit on the size of a server's message. The SDK has one only for event streams."""

import codecs
from collections.abc import AsyncIterator, Buffer
from encodings import utf_8

import httpx2

from hostbus import MAX_RESULT_BYTES
from hostbus_terminal import say

MAX_MESSAGE_BYTES = MAX_RESULT_BYTES
BOUNDED_UTF_8 = "hostbus_mcp_lines"  # An encoding, since that is all of a server's stdout that the SDK lets us reach.
_TOO_LONG = f"An MCP server's message was longer than {MAX_MESSAGE_BYTES >> 20} MiB"


class _LineDecoder(utf_8.IncrementalDecoder):
    _line_bytes = 0

    def decode(self, input: Buffer, final: bool = False) -> str:
        first, *others = bytes(input).split(b"\n")  # A piece from a pipe is far smaller than the limit.
        self._line_bytes += len(first)
        if self._line_bytes > MAX_MESSAGE_BYTES:
            say(f"{_TOO_LONG}, so its connection was closed.", err=True)
            raise ConnectionError(_TOO_LONG)
        if others:
            self._line_bytes = len(others[-1])
        return super().decode(input, final)


_CODEC = codecs.CodecInfo(utf_8.encode, utf_8.decode, incrementaldecoder=_LineDecoder, name=BOUNDED_UTF_8)
codecs.register({BOUNDED_UTF_8: _CODEC}.get)


async def bound_body(response: httpx2.Response) -> None:
    """A hook for responses. An event stream has many messages, and any other body is one."""
    if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _BoundedBody(response.stream)


class _BoundedBody(httpx2.AsyncByteStream):
    def __init__(self, source: httpx2.AsyncByteStream) -> None:
        self._source = source

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for piece in self._source:
            if (size := size + len(piece)) > MAX_MESSAGE_BYTES:
                raise httpx2.StreamError(_TOO_LONG)
            yield piece

    async def aclose(self) -> None:
        await self._source.aclose()
