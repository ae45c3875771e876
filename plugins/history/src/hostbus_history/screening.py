"""Entries as post-execute policies leave them: those of the reader's preset, and those of each entry's own."""

import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from hostbus import Call, ConfigError, Host, HostbusError, Result, Session, iso_time, open_host
from hostbus_bus import rescreened

from .entries import TOOL_NAME, Entry, call_text, message_text, result_text, stored_result

_UNSEEN = "[Withheld: it repeats output that a policy which is on now has not seen.]"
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

# The host of a preset, by its name. It raises `HostbusError` if that cannot load.
type HostOf = Callable[[str], Awaitable[Host]]


@asynccontextmanager
async def hosts_beside(host: Host, workspace: Path) -> AsyncIterator[HostOf]:
    """Opens other presets on the store of *host* as they are asked for, and closes them with the block."""
    async with AsyncExitStack() as stack:

        async def host_of(preset: str) -> Host:
            opening = open_host(preset, home=host.home, workspace=workspace, connect=False)
            if (other := await stack.enter_async_context(opening)).store.path is None:
                raise ConfigError(f"The preset {preset} has `store: memory`, so it cannot read what is stored.")
            return other

        yield host_of


class Screen:
    """It applies the policies of *host*, and before them, given *host_of*, those of the preset that made an entry."""

    def __init__(self, host: Host, host_of: HostOf | None) -> None:
        self._host = host
        self._host_of = host_of
        self._others: dict[str, Host] = {}
        self._failures: dict[str, str] = {}  # Or a search could try a broken preset a thousand times.

    @property
    def plugins(self) -> str:
        """Those whose policies it has applied, as `screened_by` names them."""
        hosts = (*self._others.values(), self._host)
        return "\n".join(dict.fromkeys(name for host in hosts for name in host.policy.screens.splitlines()))

    async def show(self, entry_id: int) -> tuple[Entry, bool] | None:
        """The entry, and whether a policy changed it. `None` if it is gone."""
        if not (rows := self._host.store.read(_ENTRY, entry_id)):
            return None
        row = rows[0]
        stored = call_text(row) if row["kind"] == "call" else row["summary"] or message_text(row)
        hosts, failure = await self._open(self._presets(row))
        if failure and row["kind"] not in ("prompt", "reply"):  # Any other can hold output.
            return _entry(row, entry_id, f"[Withheld, as the policies of its preset cannot be asked: {failure}]"), True
        text = stored
        if readers := [Session(host, row) for host in (*hosts, self._host) if host.policy.screens]:
            text = await _screened(readers, row, text)
        return _entry(row, entry_id, text), text != stored

    def _presets(self, row: sqlite3.Row) -> list[str]:
        """In a workspace's own session each call has brought its own, and a summary covers those in its stretch."""
        if row["kind"] == "summary" and row["shared"]:
            sql = """SELECT DISTINCT preset FROM history_entries AS entry JOIN calls ON position = source
                     WHERE entry.session = ? AND kind = 'call' AND at >= ?
                         AND at <= (SELECT at FROM history_entries WHERE id = ?)"""
            return [name for (name,) in self._host.store.read(sql, row["number"], row["at"], row["last"])]
        return [row["call_preset"] or row["preset"]]

    async def _open(self, presets: Iterable[str]) -> tuple[list[Host], str | None]:
        """The hosts of those that are not the reader's own, or else why one cannot load."""
        hosts = []
        for preset in presets:
            if self._host_of is None or preset == self._host.preset.name:
                continue
            if preset not in self._others and preset not in self._failures:
                try:
                    self._others[preset] = await self._host_of(preset)
                except HostbusError as error:
                    self._failures[preset] = error.message
            if preset in self._failures:
                return [], self._failures[preset]
            hosts.append(self._others[preset])
        return hosts, None


def _entry(row: sqlite3.Row, entry_id: int, text: str) -> Entry:
    about = {"session": row["id"], "entry": row["first"] or entry_id, "kind": row["kind"], "through": row["last"]}
    return Entry(**about, at=iso_time(row["at"]), text=text)


async def _screened(readers: Sequence[Session], row: sqlite3.Row, text: str) -> str:
    if newer := [each for each in readers if each.host.policy.has_screens_beyond(row["screened_by"] or "")]:
        if row["kind"] == "summary":
            return _UNSEEN
        if result := stored_result(row):
            for each in newer:
                result = await rescreened(each, row["call_id"], result) or result
            text = call_text(row, result)
    # Whole, as a result of our own tool: cut to a snippet or a page, a secret might no longer be recognised.
    for each in readers:
        text = result_text(await each.host.policy.screen(Call("", TOOL_NAME, frozendict(), each), Result(text)))
    return text
