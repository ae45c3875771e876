"""The text of an entry, which is a message, a call with its result, or a summary, as it is stored."""

import sqlite3
from typing import Any

import attrs

from hostbus import Result
from hostbus.strict_json import dumps, loads

TOOL_NAME = "history"


@attrs.frozen(kw_only=True)
class Entry:
    """`entry` is the id to read from. A summary has that of the first entry that it covers, and ends at `through`."""

    session: str
    entry: int
    kind: str
    at: str
    text: str
    through: int | None = None


def _plain(value: Any, levels: int = 32) -> str:
    """JSON without its quoting, in which the word after a line break would start with an n."""
    match value:
        case str():
            return value
        case dict() if levels:
            return "\n".join(f"{key}: {_plain(item, levels - 1)}" for key, item in value.items())
        case list() if levels:
            return "\n".join(_plain(item, levels - 1) for item in value)
    return dumps(value)


def message_text(row: sqlite3.Row) -> str:
    return str(loads(row["data"])["text"])


def call_text(row: sqlite3.Row, result: Result | None = None) -> str:
    result = result or stored_result(row)
    outcome = result_text(result) if result else "[No result yet.]"
    return "\n".join(filter(None, [row["tool"], _plain(loads(row["arguments"]) or ""), f"→ {outcome}"]))


def stored_result(row: sqlite3.Row) -> Result | None:
    return Result.from_json(loads(row["result"])) if row["result"] else None


def result_text(result: Result) -> str:
    return f"Error {result.error.code}: {result.error.message}" if result.error else _plain(result.value)
