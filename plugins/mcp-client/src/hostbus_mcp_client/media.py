"""Binary content goes to a file that the result's text names, since base64 would fill a model's context for nothing."""

import base64
import hashlib
import mimetypes
import re
from collections.abc import Iterator
from pathlib import Path

from hostbus import Image, Session

MAX_IMAGE_BYTES = 3_750_000  # 5 MB as base64, the most that every provider takes.
MAX_IMAGES = 8
# By content, since a provider refuses the whole history for an image whose stated type is wrong.
_SIGNATURES = frozendict(png=rb"\x89PNG\r\n", jpeg=rb"\xff\xd8\xff", gif=rb"GIF8[79]a", webp=rb"(?s)RIFF....WEBP")


def folder_of(session: Session) -> Path:
    return session.folder / "mcp"


def saved(encoded: str, mime_type: str | None, folder: Path) -> str:
    mime_type = mime_type or "application/octet-stream"
    try:
        data = base64.b64decode(encoded)
        path = folder / f"{hashlib.sha256(data).hexdigest()[:16]}{mimetypes.guess_extension(mime_type) or '.bin'}"
        folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except (ValueError, OSError) as error:  # The call did run, so the rest of its result must get through.
        return f"{mime_type} that could not be saved: {error}"
    return f"{mime_type}, {len(data)} bytes, saved as {path}"


def images_named_in(text: str, folder: Path) -> Iterator[Image]:
    """A server writes that text too, so only names of our own form count."""
    names = re.findall(rf"saved as {re.escape(str(folder))}.([0-9a-f]{{16}}\.\w+)\]", text)
    for name in list(dict.fromkeys(names))[:MAX_IMAGES]:
        if (path := folder / name).is_file() and path.stat().st_size <= MAX_IMAGE_BYTES:
            data = path.read_bytes()
            for kind, signature in _SIGNATURES.items():
                if re.match(signature, data):
                    yield Image(f"image/{kind}", base64.b64encode(data).decode())
