"""Finding a place in a stream, in bounded memory."""

from typing import BinaryIO

BLOCK_BYTES = 1 << 18
_SHORT_LINE_BYTES = 12


def skip_lines(file: BinaryIO, count: int) -> int:
    """Move past *count* lines, and return how many there were."""
    passed, found, unfinished = 0, 0, False
    while passed < count and (block := file.read(BLOCK_BYTES)):
        # `count` steps through every byte, while `replace` leaps to each newline: far quicker unless lines are short.
        were_short = found * _SHORT_LINE_BYTES > BLOCK_BYTES
        found = block.count(b"\n") if were_short else len(block) - len(block.replace(b"\n", b""))
        if passed + found >= count:
            file.seek(-len(block.split(b"\n", count - passed)[-1]), 1)
            return count
        passed, unfinished = passed + found, not block.endswith(b"\n")
    return passed + unfinished


def skip_within_line(source: BinaryIO, count: int) -> bool:
    """Move past *count* bytes. False if the line ends first."""
    while count and (piece := source.readline(min(count, BLOCK_BYTES))):
        if piece.endswith(b"\n"):
            return False
        count -= len(piece)
    return True
