"""The text of an entry, which is a message, a call with its result, or a summary: as stored, and as it may be shown."""

import sqlite3
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import attrs

from hostbus import Call, Host, HostbusError, Result, Session, iso_time
from hostbus.strict_json import dumps, loads
from hostbus_bus import RELAYS

TOOL = "history"
_UNSEEN = "[Withheld: it repeats output that a policy which is on now has not seen.]"

# The host of a preset, by its name. It raises `HostbusError` if that cannot load.
type HostOf = Callable[[str], Awaitable[Host]]


@attrs.frozen(kw_only=True)
class Entry:
    """`entry` is the id to read from. A summary has that of the first entry that it covers, and ends at `through`."""

    session: str
    entry: int
    kind: str
    at: str
    text: str
    through: int | None = None


def plain(value: Any, levels: int = 32) -> str:
    """JSON without its quoting, in which the word after a line break would start with an n."""
    match value:
        case str():
            return value
        case dict() if levels:
            return "\n".join(f"{key}: {plain(item, levels - 1)}" for key, item in value.items())
        case list() if levels:
            return "\n".join(plain(item, levels - 1) for item in value)
    return dumps(value)


def message_text(row: sqlite3.Row) -> str:
    return str(loads(row["data"])["text"])


def call_text(row: sqlite3.Row, result: Result | None = None) -> str:
    result = result or _stored_result(row)
    outcome = _result_text(result) if result else "[No result yet.]"
    return "\n".join(filter(None, [row["tool"], plain(loads(row["arguments"]) or ""), f"→ {outcome}"]))


def _stored_result(row: sqlite3.Row) -> Result | None:
    return Result.from_json(loads(row["result"])) if row["result"] else None


def _result_text(result: Result) -> str:
    return f"Error {result.error.code}: {result.error.message}" if result.error else plain(result.value)


async def show(host: Host, entry_id: int, host_of: HostOf | None = None) -> tuple[Entry, bool] | None:
    """The entry as *host*'s post-execute policies leave it, and whether they changed it. `None` if it is gone.

    With *host_of*, it first passes those of the preset that it was made under.
    """
    if not (rows := host.store.read(_ENTRY, entry_id)):
        return None
    row = rows[0]
    stored = call_text(row) if row["kind"] == "call" else row["summary"] or message_text(row)
    text, hosts = stored, {host.preset.name: host}
    try:
        if host_of:
            hosts = {name: await host_of(name) for name in _presets(host, row) if name not in hosts} | hosts
    except HostbusError as error:
        if row["kind"] not in ("prompt", "reply"):  # Any other can hold output.
            return _entry(row, entry_id, f"[{error.message}]"), True
    if readers := [Session(each, row) for each in hosts.values() if each.policy.screens]:
        text = await _screened(readers, row, text)
    return _entry(row, entry_id, text), text != stored


def _presets(host: Host, row: sqlite3.Row) -> list[str]:
    """In a workspace's own session each call has brought its own, and a summary covers them all."""
    if row["kind"] == "summary" and row["shared"]:
        return [
            name for (name,) in host.store.read("SELECT DISTINCT preset FROM calls WHERE session = ?", row["number"])
        ]
    return [row["call_preset"] or row["preset"]]


def _entry(row: sqlite3.Row, entry_id: int, text: str) -> Entry:
    about = {"session": row["id"], "entry": row["first"] or entry_id, "kind": row["kind"], "through": row["last"]}
    return Entry(**about, at=iso_time(row["at"]), text=text)


_ENTRY = """
    SELECT sessions.*, entry.kind, entry.at, messages.data, calls.id AS call_id, tool, arguments, result,
           calls.preset AS call_preset,
           summary.text AS summary, first, last, coalesce(calls.screened_by, summary.screened_by) AS screened_by
    FROM history_entries AS entry JOIN sessions ON number = entry.session
    LEFT JOIN messages ON messages.position = entry.source AND entry.kind NOT IN ('call', 'summary')
    LEFT JOIN calls ON calls.position = entry.source AND entry.kind = 'call'
    LEFT JOIN history_summaries AS summary ON summary.entry = entry.id
    WHERE entry.id = ?
"""


async def _screened(readers: Sequence[Session], row: sqlite3.Row, text: str) -> str:
    seen_by = row["screened_by"] or ""
    if newer := [each for each in readers if set(each.host.policy.screens.split("\n")) - set(seen_by.split("\n"))]:
        if row["kind"] == "summary":
            return _UNSEEN
        if row["tool"] in RELAYS:
            text = call_text(row, Result(_UNSEEN))
        elif result := _stored_result(row):
            for each in newer:
                result = await each.host.policy.screen(each.logged_call(row["call_id"]), result, seen_by)
            text = call_text(row, result)
    # Whole, as a result of our own tool: cut to a snippet or a page, a secret might no longer be recognised.
    for each in readers:
        text = _result_text(await each.host.policy.screen(Call("", TOOL, frozendict(), each), Result(text)))
    return text
