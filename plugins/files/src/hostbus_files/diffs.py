"""Where two versions of a file differ, and a unified diff of that for a person."""

from collections.abc import Callable, Iterator, Sequence
from io import BytesIO
from pathlib import Path
lazy import difflib

from hostbus import ToolError

from . import text

_CONTEXT_LINES = 3
_MAX_CONTEXT_BYTES = 10_000  # Or a huge line could push the change out of sight.
_MAX_COMPARED_LINES = 2000  # difflib is quadratic.
_MAX_SHOWN_BYTES = 2 << 20  # More than any call's arguments, so only removed or repeated text is ever left out.


def common_ends(before: Sequence[object], after: Sequence[object]) -> tuple[int, int]:
    """How many bytes or lines the two share at the start, and how many more at the end."""
    shorter = min(len(before), len(after))
    head = _run_length(shorter, lambda start, end: before[start:end] == after[start:end])
    tail = _run_length(shorter - head, lambda start, end: before[-end : -start or None] == after[-end : -start or None])
    return head, tail


def _run_length(most: int, same: Callable[[int, int], bool]) -> int:
    length, step = 0, 1 << 16
    while step:
        if length + step <= most and same(length, length + step):
            length += step
        else:
            step //= 2
    return length


def unified(path: Path, before: bytes | None, after: bytes | None) -> str:
    if before == after:
        return f"{path} would not change."
    names = ["/dev/null" if content is None else str(path) for content in (before, after)]
    old, new = _readable(path, before), _readable(path, after)
    head, tail = common_ends(old, new)
    start, end = head, len(old) - tail
    for _ in range(_CONTEXT_LINES + 1):
        start = old.rfind(b"\n", 0, max(start, 0))
        end = old.find(b"\n", end) + 1 or len(old)
    start, end = max(start + 1, head - _MAX_CONTEXT_BYTES), min(end, len(old) - tail + _MAX_CONTEXT_BYTES)
    parts = old[start:end], new[start : end + len(new) - len(old)]
    old_lines, new_lines = (BytesIO(part[:_MAX_SHOWN_BYTES]).readlines() for part in parts)
    hunks = _hunks(old_lines, new_lines, old.count(b"\n", 0, start))
    shown = f"--- {names[0]}\n+++ {names[1]}\n{b''.join(hunks).decode(errors='replace')}"
    if old == new and before and after:
        shown += "[Only the encoding or the line endings change.]\n"
    if max(map(len, parts)) > _MAX_SHOWN_BYTES:
        shown += f"[This is only the start: {len(parts[0])} bytes become {len(parts[1])}.]\n"
    return shown


def _readable(path: Path, content: bytes | None) -> bytes:
    try:
        return text.decode(path, content or b"")[1]
    except ToolError:
        # What a call writes is UTF-8, and a NUL in it must not hide it from the person who approves.
        return content or b""


def _hunks(old: list[bytes], new: list[bytes], lines_above: int) -> Iterator[bytes]:
    head, tail = common_ends(old, new)
    # The shared ends get keys of their own, or a run of like lines could be matched out of place.
    old_keys: list[object]
    new_keys: list[object]
    old_keys, new_keys = ([*range(head), *each[head : len(each) - tail], *range(-tail, 0)] for each in (old, new))
    if len(old) * len(new) > _MAX_COMPARED_LINES**2:
        new_keys[head : len(new) - tail] = [None] * (len(new) - head - tail)  # All of it is shown as replaced.
    matcher = difflib.SequenceMatcher(None, old_keys, new_keys)
    for group in matcher.get_grouped_opcodes(_CONTEXT_LINES):
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        yield b"@@ -%b +%b @@\n" % (_range(lines_above, old_start, old_end), _range(lines_above, new_start, new_end))
        for kind, old_start, old_end, new_start, new_end in group:
            if kind == "equal":
                yield from _marked(b" ", old[old_start:old_end])
            else:
                yield from _marked(b"-", old[old_start:old_end])
                yield from _marked(b"+", new[new_start:new_end])


def _range(lines_above: int, start: int, end: int) -> bytes:
    return b"%d,%d" % (lines_above + start + (end > start), end - start)


def _marked(mark: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield mark + (line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n")
