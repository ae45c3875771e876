"""Pages as text, for a model or a terminal."""

from datetime import datetime

from .archive import Listed, Page
from .entries import Entry


def sessions_text(page: Page[Listed]) -> str:
    lines = [f"{each.session}  {_minute(each.last_at)}  {each.opening}" for each in page.items]
    return "\n".join(lines) or "No sessions."


def hits_text(page: Page[Entry]) -> str:
    hits = [f"[session {each.session}, {_heading(each)}]\n{each.text}" for each in page.items]
    return "\n\n".join(hits) or "Nothing matches. Every word must occur, so try fewer or other words."


def entries_text(entries: list[Entry]) -> str:
    return "\n\n".join(f"[{_heading(each)}]\n{each.text}" for each in entries) or "No entries."


def _heading(entry: Entry) -> str:
    kind = f"summary of the text from here through entry {entry.through}" if entry.through else entry.kind
    return f"entry {entry.entry}, {_minute(entry.at)}, {kind}"


def _minute(iso: str) -> str:
    return f"{datetime.fromisoformat(iso).astimezone():%Y-%m-%d %H:%M}"
