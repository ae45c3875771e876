"""The `read` tool."""

import codecs
import os
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Annotated, BinaryIO

import attrs

from hostbus import Bounds, Call
from hostbus.strict_json import byte_size

from . import disk, history, text
from .access import Access, FilePath
from .lines import skip_lines, skip_within_line

type Count = Annotated[int, Bounds(1, 2**53)]


@attrs.frozen
class Reader:
    access: Access

    def read(
        self,
        call: Call,
        file_path: FilePath,
        offset: Annotated[Count, "The first line to show."] = 1,
        limit: Annotated[Count, "The most lines to show."] = 2000,
        anchors: Annotated[bool, "Start each line with NUMBER#HASH, an anchor that edit takes."] = False,
        skip_bytes: Annotated[int, Bounds(0, 2**53), "Start this far into the first line, if it is very long."] = 0,
    ) -> str:
        """Read a text file. Each line is its number, a tab and its text.

        One call gives up to 49 KB. A note in square brackets says when there is more, and how to read on.
        """
        path = self.access.target(call).path
        with disk.explained(path), disk.open_file(path) as file:
            source = _as_text(path, file)
            start = source.tell()
            # Taken before the lines, so that a change in between makes the next edit fail, not pass.
            version = history.version_of_file(file)
            source.seek(start)
            passed = skip_lines(source, offset - 1)
            page = _page(_lines(source, start, offset, anchors, skip_bytes), offset, limit)
        call.log_with_result(history.noting(call.session, path, version))
        return page or (f"[The file ends at line {passed}.]" if passed else "[The file is empty.]")


def _as_text(path: Path, file: BinaryIO) -> BinaryIO:
    """A stream of UTF-8, at the first line. Only a file that needs converting is loaded whole."""
    head = file.read(text.HEAD_BYTES)
    form = text.mark_of(path, head)
    if form.encoding or text.only_cr(head):
        text.require_size(path, os.fstat(file.fileno()).st_size)
        return BytesIO(text.decode(path, head + file.read())[1])
    file.seek(len(form.mark))
    return file


def _lines(source: BinaryIO, start: int, number: int, anchors: bool, skipped: int) -> Iterator[str]:
    position = source.tell() - start
    while piece := source.readline(text.PIECE_BYTES):
        label = f"{number}#{text.line_hash(position, piece)}" if anchors else number
        if skipped:
            source.seek(start + position)
            piece = source.readline(text.PIECE_BYTES) if skip_within_line(source, skipped) else b"\n"
        if len(piece) < text.PIECE_BYTES or piece.endswith(b"\n"):
            yield f"{label}\t{text.without_ending(piece).decode(errors='replace')}"
        else:
            shown, used = codecs.utf_8_decode(piece.removesuffix(b"\r"), "replace", False)  # Whole characters only.
            rest = piece[used:] + source.readline(2)
            note = f"\n[Line {number} goes on. Read on with offset={number}, skip_bytes={skipped + used}.]"
            yield f"{label}\t{shown}{note if text.without_ending(rest) else ''}"
            if not rest.endswith(b"\n"):
                skip_lines(source, 1)
        number, position, skipped = number + 1, source.tell() - start, 0


def _page(lines: Iterator[str], offset: int, limit: int) -> str:
    shown: list[str] = []
    size = 0
    for line in lines:
        size += byte_size(line) + 1
        if len(shown) == limit or size > text.PAGE_BYTES:
            shown.append(f"[There is more. Read on with offset={offset + len(shown)}.]")
            break
        shown.append(line)
    return "\n".join(shown)
