"""What a command printed, as text of a size that a model can afford.

Text is cut between lines where it can be, so that a post-execute hook sees a secret whole or not at all.
"""

import os
import re
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hostbus.strict_json import byte_size, dumps
from hostbus_bus import Context, Output

# Sizes as JSON, in which a control character takes six bytes. They leave room for the other fields under 50,000.
LARGE_LOG_BYTES = 1 << 20  # A smaller log is not worth a look for older ones to drop.
PAGE_BYTES = 46_000
_HEAD_BYTES, _TAIL_BYTES = 16_000, 29_000
_REACH = 1024  # How far a position moves to find a line's start. Every cut inside a line is further from it.
_CHARACTER_START = rb"(?=[^\x80-\xbf])"


def as_text(data: bytes) -> str:
    return data.decode(errors="replace").replace("\0", "\ufffd")


def _cost(data: bytes) -> int:
    return byte_size(dumps(as_text(data)))


def _fitting(data: bytes, budget: int, part: Callable[[int], bytes]) -> int:
    if _cost(data) <= budget:
        return len(data)
    return bisect_right(range(len(data)), budget, key=lambda count: _cost(part(count))) - 1


def _whole_lines(data: bytes) -> int:
    return max(data.rfind(b"\n"), data.rfind(b"\r")) + 1


def _start_of(data: bytes, budget: int) -> bytes:
    """As much as fits. *data* must be longer than *budget* unless it is all there is."""
    count = _fitting(data, budget, lambda count: data[:count])
    if count == len(data):
        return data
    if lines := _whole_lines(data[:count]):
        return data[:lines]
    cuts = (re.compile(rb"(?s).*" + end).match(data, count // 2, count) for end in (rb"\s", _CHARACTER_START))
    return data[: next((cut.end() for cut in cuts if cut), count)]


def _end_of(data: bytes, budget: int) -> bytes:
    data = data[len(data) - _fitting(data, budget, lambda count: data[len(data) - count :]) :]
    cuts = (re.compile(start).search(data, 0, len(data) // 2) for start in (rb"\n", rb"\s", _CHARACTER_START))
    return data[next((cut.end() for cut in cuts if cut), 0) :]


class Log:
    """A job's output at one moment: the start, perhaps a gap that was not kept, and the end."""

    def __init__(self, folder: Path, *, is_growing: bool = False, size: int = 0) -> None:
        """*folder* has what a `Recorder` wrote. *size* is how much was printed, if that is known."""
        self._head = folder / "output"
        self._is_growing = is_growing
        saved, self._head_size = b"", 0
        with suppress(FileNotFoundError):
            saved = (folder / "tail").read_bytes()
        with suppress(FileNotFoundError):
            self._head_size = self._head.stat().st_size
        stored = max(self._head_size, int.from_bytes(saved[:8]))
        self.size = max(stored, size)
        self._tail = saved[8:] if stored == self.size else b""
        if self._tail_start > self._head_size:  # Leave no half of a line at either side of the gap.
            self._head_size = self._line_start(self._head_size)
            self._tail = self._tail[self._tail.find(b"\n", 0, _REACH) + 1 :]

    @property
    def _tail_start(self) -> int:
        return self.size - len(self._tail)

    def _read(self, start: int, count: int) -> bytes:
        """It stops at the gap."""
        data = b""
        if start < self._head_size:
            with self._head.open("rb") as file:
                data = os.pread(file.fileno(), min(count, self._head_size - start), start)
        if (skipped := start + len(data) - self._tail_start) >= 0:
            data += self._tail[skipped : skipped + count - len(data)]
        return data

    def _line_start(self, offset: int) -> int:
        start = max(offset - _REACH, self._tail_start if offset >= self._tail_start > self._head_size else 0)
        lines = _whole_lines(self._read(start, offset - start))
        return start + lines if lines or start > offset - _REACH else offset

    def excerpt(self, way_on: Callable[[int], str]) -> str:
        """All of it if it fits, else its head and tail. *way_on* says how to read on from an offset."""
        data = self._read(0, PAGE_BYTES + 1)
        if len(data) == self.size and _cost(data) <= PAGE_BYTES:
            return as_text(data)
        head = _start_of(data, _HEAD_BYTES)
        last_part = self._tail_start if self._tail_start > self._head_size else 0
        tail = _end_of(self._read(max(self.size - _TAIL_BYTES, last_part, len(head)), _TAIL_BYTES), _TAIL_BYTES)
        cut = f"[{self.size - len(head) - len(tail)} bytes left out. {way_on(len(head))}]"
        return f"{as_text(head)}{'' if head.endswith(b'\n') else '\n'}{cut}\n{as_text(tail)}"

    def page(self, offset: int) -> Output:
        """From the start of the line that *offset* is in. A line that is still being printed is held back."""
        if offset >= self.size:
            return Output("", self.size)
        if self._head_size <= offset < self._tail_start:
            gap = f"[{self._tail_start - offset} bytes were not kept.]\n"
            return Output(gap, self._tail_start, more=bool(self._tail))
        offset = self._line_start(offset)
        data = _start_of(self._read(offset, PAGE_BYTES + 1), PAGE_BYTES)
        more = offset + len(data) < self.size
        if self._is_growing and not more:
            data = data[: _whole_lines(data)]
        return Output(as_text(data), offset + len(data), more)


def way_on(ctx: Context, offset: int) -> str:
    if ctx.origin.session.host.tools.get("job_output") is None:
        return "To see them, send the output to a file and read that in parts."
    return f"Read on with job_output(job_id={dumps(ctx.request_id)}, offset={offset})."


def drop_older_logs(newest: Path, budget: int, has_ended: Callable[[Path], object]) -> None:
    """Delete the output of the oldest finished jobs beside *newest*, so that at most *budget* bytes are left."""
    for folder in sorted(newest.parent.iterdir(), reverse=True):  # Call ids sort by time.
        for log in (folder / "tail", folder / "output"):
            with suppress(FileNotFoundError):
                budget -= log.stat().st_size
                if budget < 0 and folder != newest and has_ended(folder):
                    log.unlink()
