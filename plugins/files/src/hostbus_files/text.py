"""A file's bytes as the UTF-8 that the tools work on, and back, with nothing lost either way."""

import codecs
import zlib
from pathlib import Path

import attrs

from hostbus import ToolError

MAX_FILE_BYTES = 1 << 30
HEAD_BYTES = 8192
PIECE_BYTES = 16_000  # Of one line. Invalid bytes grow threefold when shown, and a piece must still fit a page.
PAGE_BYTES = 49_000  # With a closing note, under the 50,000 that a model is shown.
_MARKS = {
    codecs.BOM_UTF8: None,
    codecs.BOM_UTF32_LE: "utf-32-le",  # Before UTF-16, whose mark it starts with.
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_SWAP_CR_AND_LF = bytes.maketrans(b"\r\n", b"\n\r")


@attrs.frozen
class Form:
    """How a text file is saved. `encoding` is `None` where the bytes are taken as they are."""

    mark: bytes = b""
    encoding: str | None = None
    ends_lines_with_cr: bool = False

    def encode(self, text: bytes) -> bytes:
        if self.ends_lines_with_cr:
            text = text.translate(_SWAP_CR_AND_LF)
        if self.encoding:
            text = text.decode("utf-8", "surrogatepass").encode(self.encoding, "surrogatepass")
        return self.mark + text


def mark_of(path: Path, head: bytes) -> Form:
    """What the first bytes tell. A binary file is refused."""
    form = next((Form(*pair) for pair in _MARKS.items() if head.startswith(pair[0])), Form())
    if not form.encoding and b"\0" in head[:HEAD_BYTES]:
        raise ToolError("NOT_TEXT", f"{path} is binary, or UTF-16 without a byte order mark. Use a shell command.")
    return form


def only_cr(text: bytes) -> bool:
    return b"\n" not in text and b"\r" in text


def decode(path: Path, content: bytes) -> tuple[Form, bytes]:
    form = mark_of(path, content)
    text = content.removeprefix(form.mark)
    if form.encoding:
        try:
            text = text.decode(form.encoding, "surrogatepass").encode("utf-8", "surrogatepass")
        except UnicodeDecodeError as error:
            message = f"{path} starts like {form.encoding}, but is not valid ({error.reason}). Use a shell command."
            raise ToolError("NOT_TEXT", message) from None
    if only_cr(text):
        return attrs.evolve(form, ends_lines_with_cr=True), text.translate(_SWAP_CR_AND_LF)
    return form, text


def require_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ToolError("FILE_TOO_LARGE", f"{path}: {size} bytes is over the limit of 1 GiB. Use a shell command.")


def without_ending(line: bytes) -> bytes:
    return line[:-1].removesuffix(b"\r") if line.endswith(b"\n") else line


def line_hash(position: int, line: bytes) -> str:
    """It covers the line's *position* too, or an old anchor would fit a like line that has moved into its place."""
    return f"{zlib.crc32(b'%d:%b' % (position, without_ending(line[:PIECE_BYTES]))) & 0xFFFF:04x}"
