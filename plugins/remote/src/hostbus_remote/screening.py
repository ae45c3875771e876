"""Post-execute policy for an artifact. A file cannot be redacted and stay whole, so one that would be is withheld."""

import re
from functools import partial
from typing import IO

from hostbus import Session, in_thread
from hostbus_bus import Bus, Screen

from .messages import Withheld
from .unpacking import unpacked

_UTF_32_TEXT = re.compile(rb"(?s)\0\0(?:..\0\0){3}")  # To decode other data as UTF-32 is slow.


async def screen(session: Session, request_id: str, data: bytes) -> None:
    """Raise `ToolError` unless the policies would leave *data* as it is, had the request printed it."""
    if not session.host.policy.screens:
        return
    record = await Bus.of(session.host).find(session, request_id)
    for text in await in_thread(partial(_readings, data)):
        if record is None or await Screen(session, record, None).text(text) != text:
            raise Withheld("a post-execute policy would change its content; print it to see the rest")


async def screen_unpacked(session: Session, request_id: str, file: IO[bytes]) -> None:
    """The same for all that *file* holds, if it is an archive or is compressed."""
    if not session.host.policy.screens:
        return
    pieces = unpacked(file)
    while piece := await in_thread(partial(next, pieces, b"")):
        await screen(session, request_id, piece)


def _readings(data: bytes) -> list[str]:
    """In each encoding that it could have. A byte order mark would not do: only the first piece can have one."""
    text = data.decode(errors="replace")
    if "\0" not in text and "\ufffd" not in text:
        return [text]
    wide = ["utf-16-le", "utf-16-be", *(["utf-32-le", "utf-32-be"] if _UTF_32_TEXT.search(data) else [])]
    return [text, *(data.decode(encoding, "replace") for encoding in wide)]
