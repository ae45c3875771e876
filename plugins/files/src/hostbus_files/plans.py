"""What `write`, `edit` and `undo_edit` would make of a file. They change nothing, so previews use them too."""

from pathlib import Path
from typing import Annotated

import attrs

from hostbus import ToolError

from . import text
from .access import FilePath
from .history import Undo
from .splicing import Matches, replace_lines, splice

_LISTED_MATCHES = 5
_UNREADABLE = "\ufffd"


@attrs.frozen
class Current:
    """A file as it is now. `path` is for messages, and `content` is `None` if there is none."""

    path: Path
    content: bytes | None
    changed_since_read: bool
    undo: Undo | None

    def require_as_read(self) -> None:
        if self.content is not None and self.changed_since_read:
            message = f"{self.path} has changed since this session read it, so it was left alone. Read it again."
            raise ToolError("FILE_CHANGED", message)


@attrs.frozen
class Plan:
    """The new content, or `None` to delete the file. `summary` quotes none of it, since reading may be denied."""

    content: bytes | None
    summary: str


def write(
    current: Current,
    file_path: FilePath,
    content: str,
    verbatim: Annotated[bool, "Save exactly this, as UTF-8, whatever the old file was like."] = False,
) -> Plan:
    """Create a file, with any missing folders, or replace all of its content. To change a part, use edit.

    A replaced file keeps its encoding and its line endings. One that changed since you read it is refused.
    """
    current.require_as_read()
    new = content.encode()
    if current.content is not None and not verbatim:
        new = _in_the_same_form(current.path, current.content, new)
    return Plan(new, f"{'Created' if current.content is None else 'Replaced'} {current.path}: {len(new)} bytes.")


def _in_the_same_form(path: Path, content: bytes, new: bytes) -> bytes:
    try:
        form, old = text.decode(path, content)
    except ToolError:
        return new
    _refuse_unreadable(old, new)
    if b"\r" in new:
        form = attrs.evolve(form, ends_lines_with_cr=False)
    elif 2 * old.count(b"\r\n") > old.count(b"\n"):
        new = new.replace(b"\n", b"\r\n")
    return form.encode(new.removeprefix("\ufeff".encode()) if form.mark else new)


def edit(
    current: Current,
    *,
    file_path: FilePath,
    old_string: Annotated[str, "The exact text to replace, without line numbers."] = "",
    new_string: str,
    replace_all: Annotated[bool, "Replace every match of old_string."] = False,
    first_anchor: Annotated[str, "In place of old_string: the first line to replace, such as 12#9f3a."] = "",
    last_anchor: Annotated[str, "The last line to replace, if there are several."] = "",
) -> Plan:
    """Replace a part of a text file with new_string. A file that changed since you read it is refused.

    Give old_string, which must match in one place only. Or give anchors, from read with anchors=true, to replace whole
    lines; an empty new_string then deletes them. An edit outdates the anchors below it, so work from the bottom up.
    Use plain newlines: the file keeps its own line endings and encoding.
    """
    if bool(old_string) == bool(first_anchor) or (last_anchor and not first_anchor):
        raise ToolError("INVALID_INPUT", "Give either old_string or first_anchor. To create or fill a file, use write.")
    if current.content is None:
        raise ToolError("NOT_FOUND", f"There is no file {current.path}. Create it with write.")
    current.require_as_read()
    form, old = text.decode(current.path, current.content)
    new = new_string.encode()
    if first_anchor:
        edited, place = replace_lines(old, first_anchor, last_anchor or first_anchor, new), "the anchored lines"
    else:
        edited, place = _replace_text(current.path, old, old_string.encode(), new, replace_all)
    if _UNREADABLE not in old_string:
        _refuse_unreadable(old, new)
    return Plan(form.encode(edited), f"Edited {current.path}: replaced {place}.")


def _replace_text(path: Path, whole: bytes, old: bytes, new: bytes, everywhere: bool) -> tuple[bytes, str]:
    matches = Matches(whole, old)
    if not matches:
        advice = "Read it, and copy the text exactly, with its indentation and without line numbers."
        if _UNREADABLE.encode() in old:
            advice = f"{_UNREADABLE} stands for a byte that is not UTF-8. Match the text before or after it."
        raise ToolError("NO_MATCH", f"old_string is not in {path}. {advice}")
    if everywhere:
        count = len(matches)
        text.require_size(path, len(whole) + count * (len(new) - len(old)))
        place = f"{count} match{'es' * (count > 1)}"
    elif len(lines := matches.lines(_LISTED_MATCHES)) > 1:
        where = f"{path}, such as lines {', '.join(map(str, lines))}"
        advice = "Add some of the text around it, or pass replace_all=true."
        raise ToolError("MANY_MATCHES", f"old_string is in several places of {where}. {advice}")
    else:
        place = f"the match at line {lines[0]}"
    return splice(whole, iter(matches), new, verbatim=b"\r" in old), place


def _refuse_unreadable(old: bytes, new: bytes) -> None:
    """Text copied from `read` would destroy each byte that it could not show."""
    if _UNREADABLE.encode() in new:
        try:
            old.decode()
        except UnicodeDecodeError:
            message = (
                f"The file is not valid UTF-8, and saving {_UNREADABLE} would destroy the byte that it stands for."
            )
            raise ToolError("NOT_TEXT", f"{message} Edit the text before or after it.") from None


def undo_edit(current: Current, file_path: FilePath) -> Plan:
    """Undo this session's last write or edit of a file. Call it again to go further back.

    Undoing a file's creation deletes it. A file that something else has changed since is refused.
    """
    if current.undo is None or current.content is None:
        message = f"This session has no change to {current.path} left to undo, or something else has changed it since."
        raise ToolError("NOTHING_TO_UNDO", f"{message} Read it, and use edit.")
    restored = current.undo.restore(current.content)
    outcome = "it did not exist before, so it is deleted" if restored is None else f"it has {len(restored)} bytes again"
    return Plan(restored, f"Undid the last change to {current.path}: {outcome}.")
