"""Files that come with a message. Short text goes into the prompt, and anything else into the workspace."""

import codecs
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hostbus import MAX_SHOWN_BYTES, ConfigError

from ..pages import Upload

FOLDER = ".attachments"


def with_attachments(prompt: str, uploads: Sequence[Upload], workspace: Path) -> str:
    parts = [prompt.strip()]
    for upload in uploads:
        name = safe_name(upload.name)
        if (text := _short_text(upload.data)) is not None:
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            parts.append(f"Attached: `{name}`\n{fence}\n{text.removesuffix('\n')}\n{fence}")
        else:
            parts.append(f"Attached: `{_save(name, upload.data, workspace)}` ({len(upload.data):,} bytes)")
    return "\n\n".join(filter(None, parts))


def safe_name(name: str) -> str:
    """One plain part of a path, which keeps its suffix."""
    return re.sub(r"[^\w.+ -]", "_", re.split(r"[/\\]", name)[-1])[-60:].strip(". ") or "file"


def _short_text(data: bytes) -> str | None:
    if len(data) <= MAX_SHOWN_BYTES:
        with suppress(UnicodeError):
            text = data.decode("utf-16" if data.startswith((codecs.BOM_LE, codecs.BOM_BE)) else "utf-8-sig")
            return None if "\0" in text else re.sub(r"\r\n?", "\n", text)
    return None


def _save(name: str, data: bytes, workspace: Path) -> Path:
    """In a new folder, so that it replaces no file and follows no link that a repository or a model has laid."""
    folder = workspace / FOLDER
    if folder.is_symlink():
        raise ConfigError(f"{folder} is a link, so attachments are not saved there. Remove it.")
    try:
        folder.mkdir(exist_ok=True)
        with suppress(FileExistsError), (folder / ".gitignore").open("x") as ignore:
            ignore.write("*\n")
        path = Path(tempfile.mkdtemp(prefix="", dir=folder), name)
        with path.open("xb") as file:
            file.write(data)
    except OSError as error:
        raise ConfigError(f"Cannot save {name} in {folder}: {error.strerror}") from error
    return path.relative_to(workspace)
