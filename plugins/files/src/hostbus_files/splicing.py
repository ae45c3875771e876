"""Replacing parts of a text. A plain newline stands for whichever line ending the file has at that place."""

import re
from collections.abc import Iterator
from io import BytesIO
from itertools import chain, repeat

from hostbus import ToolError

from .lines import skip_lines
from .text import line_hash, without_ending

type Span = tuple[int, int]


class Matches:
    """The places where *old* is in *text*."""

    def __init__(self, text: bytes, old: bytes) -> None:
        self._text, self._old = text, old
        loosely = b"\n" in old and b"\r" not in old and b"\r" in text
        self._plain = text.replace(b"\r\n", b"\n") if loosely else text
        self._first = self._plain.find(old)

    def __len__(self) -> int:
        return self._plain.count(self._old)

    def __bool__(self) -> bool:
        return self._first >= 0

    def lines(self, most: int) -> list[int]:
        """Where the first few start, those that overlap too."""
        lines: list[int] = []
        at = self._first
        while at >= 0 and len(lines) < most:
            lines.append(self._plain.count(b"\n", 0, at) + 1)
            at = self._plain.find(self._old, at + 1)
        return lines

    def __iter__(self) -> Iterator[Span]:
        at, done, end = self._first, 0, 0
        while at >= 0:
            start = self._advance(end, at - done)
            end, done = self._advance(start, len(self._old)), at + len(self._old)
            yield start, end
            at = self._plain.find(self._old, done)

    def _advance(self, position: int, count: int) -> int:
        """The position in the text after *count* more bytes of the plain text."""
        if len(self._plain) == len(self._text):
            return position + count
        while count:
            end = position + count + self._text.startswith(b"\r\n", position + count - 1)
            count -= end - position - self._text.count(b"\r\n", position, end)
            position = end
        return position


def splice(text: bytes, spans: Iterator[Span], new: bytes, *, verbatim: bool = False) -> bytes:
    """Put *new* at each span. Unless *verbatim*, its lines end as those that it replaces did."""
    lines = [new] if verbatim or b"\r" not in text else re.split(rb"(?<!\r)\n", new)
    view, result, done = memoryview(text), BytesIO(), 0
    newline = -1
    for start, end in spans:
        result.write(view[done:start])
        result.write(lines[0])
        if len(lines) > 1:
            if newline < end:
                newline = found if (found := text.find(b"\n", end)) >= 0 else len(text)
                last = found if found >= 0 else text.rfind(b"\n")
                usual = b"\r\n" if text.endswith(b"\r", 0, last) else b"\n"
            endings = chain(re.findall(rb"\r?\n", view[start:end]), repeat(usual))
            result.writelines(ending + line for ending, line in zip(endings, lines[1:], strict=False))
        done = end
    result.write(view[done:])
    return result.getvalue()


def replace_lines(text: bytes, first: str, last: str, new: bytes) -> bytes:
    """Replace the lines from one anchor to another. The last one's ending stays, unless they are deleted."""
    (start, _), (last_start, end) = _anchored(text, first), _anchored(text, last)
    if last_start < start:
        raise ToolError("INVALID_INPUT", f"last_anchor {last} comes before first_anchor {first}. Swap them.")
    if new:
        end = last_start + len(without_ending(text[last_start:end]))
    return splice(text, iter([(start, end)]), without_ending(new))


def _anchored(text: bytes, anchor: str) -> Span:
    parts = re.fullmatch(r"([1-9][0-9]{0,15})#([0-9a-f]{4})", anchor)
    if not parts:
        message = f"{anchor[:80]!r} is not an anchor such as 12#9f3a. Get one from read with anchors=true."
        raise ToolError("INVALID_INPUT", message)
    source = BytesIO(text)
    skip_lines(source, int(parts[1]) - 1)
    start = source.tell()
    line = source.readline()
    if not line or line_hash(start, line) != parts[2]:
        message = f"The line of the anchor {anchor} has changed or moved. Read it again with anchors=true."
        raise ToolError("STALE_ANCHOR", message)
    return start, start + len(line)
