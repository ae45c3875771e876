"""Logged calls: a session's list of them, one by itself, and the timeline of those nested in it."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from sqlite3 import Row

from hostbus import ConfigError, HostbusError, Result, Store
from hostbus.strict_json import loads
from hostbus_bus import rescreened

from ..blocks import Badge, Block, Code, Facts, Heading, Inline, Link, Moment, Section, Span, Table, Text
from ..pages import Visit
from .shown import (
    PAGE_CHARACTERS,
    PAGE_ROWS,
    bad_exit,
    duration,
    gist,
    job_link,
    pager,
    result_blocks,
    session_link,
    value_blocks,
    whole_text,
)

_TIMELINE_ROWS = 200
# Not the result, which may have many megabytes.
_COLUMNS = """position, id, parent, tool, key, preset, owner, started, finished, arguments, screened_by,
              octet_length(result) AS size, substr(result, 1, 40) AS head"""


def logged(store: Store, session: int, call_id: str) -> Row | None:
    return next(iter(store.read(f"SELECT {_COLUMNS} FROM calls WHERE session = ? AND id = ?", session, call_id)), None)


def state(store: Store, call: Row) -> Badge:
    if call["finished"] is None:
        return Badge("running" if store.owners.is_alive(call["owner"]) else "interrupted")
    if call["head"].startswith('{"ok":true'):
        return bad_exit(call["head"]) or Badge("succeeded")
    return Badge("cancelled" if '"CANCELLED"' in call["head"] else "failed")


def took(call: Row) -> str:
    return duration(call["finished"] and call["finished"] - call["started"])


def link(session: Row, call: Row, text: str = "") -> Link:
    return Link(text or call["tool"], "sessions", {"id": session["id"], "call": call["id"]})


def link_to_job(visit: Visit, session: Row, call: Row) -> Link | None:
    arguments = loads(call["arguments"]) if call["tool"] == "execution_bus" else None
    job_id = str((arguments or {}).get("requestId") or call["key"] or call["id"])
    job = visit.console.ledger.get(session["number"], job_id)
    return job_link("Open the job", session["id"], job_id) if job else None


async def result_of(visit: Visit, session: Row, call: Row) -> Result:
    """It passed post-execute before it was logged, and now passes any policy that its preset has gained since."""
    sql = "SELECT result FROM calls WHERE position = ?"
    result = Result.from_json(loads(visit.store.read(sql, call["position"])[0][0]))
    try:
        opened = await visit.reader(session["id"], call["preset"])
    except HostbusError as error:
        return Result.failure(error.code, error.message)
    return await rescreened(opened, call["id"], result) or result


def listing(visit: Visit, session: Row) -> list[Block]:
    sql = f"SELECT {_COLUMNS} FROM calls WHERE session = ? AND id < ? ORDER BY id DESC LIMIT {PAGE_ROWS + 1}"
    found = visit.store.read(sql, session["number"], visit.get("before", "~"))
    rows: list[list[Inline]] = [
        [
            state(visit.store, call),
            ["↳" if call["parent"] else None, link(session, call), gist(loads(call["arguments"]))],
            Moment(call["started"]),
            took(call),
        ]
        for call in found[:PAGE_ROWS]
    ]
    return [
        Table(["State", "Call", "Started", "Took"], rows, "No calls yet."),
        *pager(visit, "sessions", {"id": session["id"], "tab": "calls"}, [call["id"] for call in found]),
    ]


async def detail(visit: Visit, session: Row) -> list[Block]:
    call = logged(visit.store, session["number"], visit["call"])
    if call is None:
        raise ConfigError(f"The session {session['id']} has no such call.")
    parent = call["parent"] and logged(visit.store, session["number"], call["parent"])
    facts = {
        "Session": session_link(session["id"]),
        "Nested in": parent and link(session, parent),
        "Started": Moment(call["started"]),
        "Took": took(call),
        "Job": link_to_job(visit, session, call),
    }
    blocks: list[Block] = [Heading(call["tool"], state(visit.store, call)), Facts(facts)]
    blocks.append(Section("Arguments", value_blocks(loads(call["arguments"]))))
    if call["finished"]:
        result = await result_of(visit, session, call)
        is_long = result.ok and call["size"] > PAGE_CHARACTERS
        blocks.append(Section("Result", _paged(visit, result) if is_long else result_blocks(result)))
    return [*blocks, *timeline(visit, session, call, call["finished"])]


def _paged(visit: Visit, result: Result) -> list[Block]:
    text, start = whole_text(result.value), visit.number("offset")
    end = min(start + PAGE_CHARACTERS, len(text))
    earlier = Link("← Earlier", "sessions", {**visit.values, "offset": max(0, start - PAGE_CHARACTERS)})
    later = Link("Later →", "sessions", {**visit.values, "offset": end})
    place = f"Characters {start:,} to {end:,} of {len(text):,}"
    return [Code(text[start:end]), Text([earlier if start else None, place, later if end < len(text) else None])]


def timeline(visit: Visit, session: Row, root: Row, ended: float | None) -> list[Block]:
    """The calls nested in *root*, whose work *ended* then. Nothing if it has none."""
    tree = list(_descendants(root, _nested_since(visit.store, session["number"], root, ended)))
    if not tree:
        return []
    end = ended or time.time()
    scale = 100 / max(end - root["started"], 0.001)
    rows: list[list[Inline]] = []
    for depth, call in tree[:_TIMELINE_ROWS]:
        badge = state(visit.store, call)
        start, stop = (min(100, scale * (at - root["started"])) for at in (call["started"], call["finished"] or end))
        name = ["\u2003" * (depth - 1) + "↳" if depth else None, link(session, call)]
        rows.append([[*name, gist(loads(call["arguments"]))], badge, took(call), Span(start, stop, badge.tone)])
    rest = Link("The session lists every call.", "sessions", {"id": session["id"], "tab": "calls"})
    more = [Text([f"These are the first {_TIMELINE_ROWS}.", rest], quiet=True)] * (len(tree) > _TIMELINE_ROWS)
    return [Section("Timeline", [Table(["Call", "State", "Took", ""], rows), *more])]


def _nested_since(store: Store, session: int, root: Row, ended: float | None) -> Sequence[Row]:
    """No index leads from a call to its children, but they were all logged while its work ran."""
    after = "SELECT position FROM calls WHERE position > ?1 AND started > ?2 LIMIT 1"
    return store.read(
        f"""SELECT {_COLUMNS} FROM calls NOT INDEXED
            WHERE position > ?1 AND position < coalesce(({after}), 1e18) AND session = ?3 AND parent IS NOT NULL
            ORDER BY position LIMIT {10 * _TIMELINE_ROWS}""",
        root["position"],
        ended,
        session,
    )


def _descendants(root: Row, calls: Sequence[Row]) -> Iterator[tuple[int, Row]]:
    children = defaultdict(list)
    for call in calls:
        # After a crash a step may hang on a later call of the root's key, but its own key still names the root.
        is_step = (call["key"] or "").rpartition("/")[0] == (root["key"] or root["id"])
        children[root["id"] if is_step else call["parent"]].append(call)

    def walk(call_id: str, depth: int) -> Iterator[tuple[int, Row]]:
        for child in children[call_id]:
            yield depth, child
            yield from walk(child["id"], depth + 1)

    return walk(root["id"], 0)
