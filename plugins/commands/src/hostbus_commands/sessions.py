"""`hostbus sessions`: listing, showing, exporting and deleting sessions."""

import heapq
import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any

import click

from hostbus import (
    Store,
    delete_session,
    find_session,
    home_folder,
    iso_time,
    open_store,
    require_session,
    session_summary,
    session_usage,
)
from hostbus.strict_json import dumps, loads
from hostbus_terminal import (
    command,
    group,
    json_option,
    limit_option,
    local_time,
    print_fields,
    print_json,
    print_table,
    say,
)

_PAGE = 200
_session_argument = click.argument("session_id", metavar="SESSION")


@group
@limit_option
@json_option
async def sessions(limit: int, as_json: bool) -> None:
    """List sessions, and show, export or delete one."""
    async with open_store(home_folder()) as store:
        found = [
            session_summary(store, row)
            for row in store.read("SELECT * FROM sessions ORDER BY number DESC LIMIT ?", limit)
        ]
    if as_json:
        return print_json(found[::-1])
    rows = (
        [each["id"], each["state"], each["preset"], local_time(each["created_at"]), each["workspace"]]
        for each in found[::-1]
    )
    return print_table(["SESSION", "STATE", "PRESET", "CREATED", "WORKSPACE"], rows, "No sessions.")


def _entries(store: Store, number: int) -> Iterator[dict[str, Any]]:
    """A session's messages and calls in the order of time, read in pages so that memory stays flat."""

    def rows(table: str, order: str, last: object) -> Iterator[sqlite3.Row]:
        sql = f"SELECT * FROM {table} WHERE session = ? AND {order} > ? ORDER BY {order} LIMIT {_PAGE}"
        while page := store.read(sql, number, last):
            yield from page
            last = page[-1][order]

    messages = ({"kind": row["kind"], "at": row["at"], **loads(row["data"])} for row in rows("messages", "position", 0))
    for entry in heapq.merge(messages, map(_call_entry, rows("calls", "id", "")), key=lambda entry: entry["at"]):
        yield entry | {"at": iso_time(entry["at"])}


def _call_entry(row: sqlite3.Row) -> dict[str, Any]:
    entry = {"kind": "call", "at": row["started"]} | {name: row[name] for name in ("id", "parent", "tool", "key")}
    outcome = {"finished_at": row["finished"] and iso_time(row["finished"]), "result": loads(row["result"] or "null")}
    return entry | {"arguments": loads(row["arguments"])} | outcome | {"traceback": row["traceback"]}


@command(sessions)
@_session_argument
@json_option
async def show(session_id: str, as_json: bool) -> None:
    """Show a session's prompts, replies, calls and tokens."""
    async with open_store(home_folder()) as store:
        row = require_session(store, session_id)
        about: dict[str, Any] = session_summary(store, row) | {"usage": session_usage(store, row["number"]) or None}
        if as_json:
            return print_json(about | {"log": list(_entries(store, row["number"]))})
        print_fields(about | {"models": ", ".join(about["models"])})
        for entry in _entries(store, row["number"]):
            if text := _describe(entry):
                say(f"{local_time(entry['at'])}  {entry['kind']:7} {text.rstrip().replace('\n', '\n' + ' ' * 29)}")
    return None


def _describe(entry: dict[str, Any]) -> str:
    if entry["kind"] != "call":
        return "" if entry["kind"] in ("output", "system") else entry["text"]  # An output repeats its call's result.
    result = dumps(entry["result"])[:300] if entry["result"] else "(no result yet)"
    nested = "↳ " if entry["parent"] else ""
    return f"{nested}{entry['tool']} {dumps(entry['arguments'])[:200]}\n{result}\n{entry['traceback'] or ''}"


@command(sessions)
@_session_argument
async def export(session_id: str) -> None:
    """Print a session's whole log as JSON Lines."""
    async with open_store(home_folder()) as store:
        row = require_session(store, session_id)
        print_json({"kind": "session"} | session_summary(store, row))
        for entry in _entries(store, row["number"]):
            print_json(entry)


@command(sessions)
@click.argument("session_ids", metavar="SESSION...", nargs=-1, required=True)
@json_option
async def delete(session_ids: Sequence[str], as_json: bool) -> None:
    """Delete sessions and free their space. Their keys go too, so the same key would run again."""
    async with open_store(home_folder()) as store:
        for session_id in session_ids:
            require_session(store, session_id)
        try:
            for session_id in dict.fromkeys(session_ids):
                if find_session(store, session_id):  # It may have gone with its parent.
                    await delete_session(store, session_id)
                if not as_json:
                    say(f"Deleted {session_id}")
        finally:
            await store.free_space()
    if as_json:
        print_json({"deleted": list(dict.fromkeys(session_ids))})
