"""What several pages show alike: arguments, results, durations and links."""

import json
import re
from collections.abc import Mapping, Sequence
from sqlite3 import Row
from typing import Any

from hostbus import Result, Store

from ..blocks import Badge, Block, Code, Facts, Inline, Link, Mono, Notice, Text, Tone, Values
from ..pages import Visit

PAGE_ROWS = 25
PAGE_CHARACTERS = 50_000
_GIST_CHARACTERS = 200
_STYLES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def one_line(text: str, limit: int) -> str:
    return shortened(" ".join(text[: 4 * limit].split()), limit)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 60:
        return f"{seconds * 1000:.0f}\xa0ms" if seconds < 1 else f"{seconds:.1f}\xa0s"
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes}m\xa0{seconds}s" if minutes < 60 else f"{minutes // 60}h\xa0{minutes % 60}m"


def gist(arguments: object) -> Inline:
    """Enough of a call's arguments to know it by: its first text, such as a command or a path, or else all."""
    if not isinstance(arguments, Mapping) or not arguments:
        return None
    first = next(iter(arguments.values()))
    text = first if isinstance(first, str) else " ".join(f"{name}={_json(each)}" for name, each in arguments.items())
    return Mono(one_line(text, _GIST_CHARACTERS), clipped=True)


def opening(store: Store, session: Row) -> Inline:
    """The start of a session's first prompt, which is what a person knows it by."""
    sql = """SELECT substr(data ->> 'text', 1, 300) FROM messages
             WHERE session = ? AND kind = 'prompt' ORDER BY position LIMIT 1"""
    found = store.read(sql, session["number"])
    return Mono(one_line(found[0][0], _GIST_CHARACTERS), clipped=True) if found else None


def bad_exit(result: str) -> Badge | None:
    """A command that fails is a call that succeeds, which a list must not hide. *result* is JSON, or its start."""
    found = re.match(r'(?:\{"ok":true,"value":)?\{"exit_code":(-?[1-9][0-9]*)', result)
    return Badge(f"exit {found[1]}", "warn") if found else None


def as_on_a_terminal(output: str) -> str:
    """Without colours, and with a line that was redrawn as it was drawn last."""
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in _STYLES.sub("", output).split("\n"))


def _json(value: object, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


def whole_text(value: object) -> str:
    return value if isinstance(value, str) else _json(value, 2)


def _is_short(value: object) -> bool:
    return not isinstance(value, dict | list) and len(text := str(value)) <= 40 and "\n" not in text


def value_blocks(value: Any, limit: int = PAGE_CHARACTERS) -> list[Block]:
    """An object's long fields each get a box, so that a command or an output reads as it was written."""
    if not isinstance(value, dict) or not 0 < len(value) <= 12:
        return [Code(shortened(whole_text(value), limit))]
    short = {name: Mono(whole_text(each)) for name, each in value.items() if _is_short(each) and each != ""}
    blocks: list[Block] = [Facts(short)] if short else []
    for name, each in value.items():
        if not _is_short(each):
            text = as_on_a_terminal(whole_text(each)) if name == "output" else whole_text(each)
            blocks += [Text(name, quiet=True), Code(shortened(text, limit))]
    return blocks


def result_blocks(result: Result, limit: int = PAGE_CHARACTERS) -> list[Block]:
    replay = [Notice(f"A replay: nothing ran now. The run finished at {result.finished_at}.")] * result.replayed
    if result.error:
        tone: Tone = "plain" if result.error.code == "CANCELLED" else "bad"
        return [*replay, Notice([Mono(result.error.code), shortened(result.error.message, limit)], tone)]
    return [*replay, *value_blocks(result.value, limit)]


def session_link(session_id: str) -> Link:
    return Link(session_id, "sessions", {"id": session_id})


def job_link(text: str, session_id: str, job_id: str) -> Link:
    return Link(text, "jobs", {"session": session_id, "id": job_id})


def pager(visit: Visit, page: str, query: Values, keys: Sequence[str | int], size: int = PAGE_ROWS) -> list[Block]:
    """Links to the newest rows and to older ones. *keys* are those of this page's *size* rows, and of any one more."""
    newest = Link("← Newest", page, query) if visit.get("before") else None
    older = Link("Older →", page, {**query, "before": keys[size - 1]}) if len(keys) > size else None
    return [Text([newest, "·" if newest and older else None, older])] if newest or older else []
