"""Finding a line in a stream, in bounded memory."""

from typing import BinaryIO

_BLOCK_BYTES = 1 << 18


def skip_lines(file: BinaryIO, count: int) -> int:
    """Move past *count* lines, and return how many there were."""
    passed, unfinished = 0, False
    while passed < count and (block := file.read(_BLOCK_BYTES)):
        found = block.count(b"\n")
        if passed + found >= count:
            file.seek(-len(block.split(b"\n", count - passed)[-1]), 1)
            return count
        passed, unfinished = passed + found, not block.endswith(b"\n")
    return passed + unfinished
