"""The runs and their steps. A run keeps the text that it began with, so editing its file changes nothing."""

import time
from sqlite3 import Connection, Row
from typing import Any

from hostbus import ConfigError, Result, Session, Store, iso_time, require_session
from hostbus.strict_json import loads, well_formed

TOOL_NAME = "workflow"
_MIGRATIONS = [
    """
    CREATE TABLE workflow_runs (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        id TEXT NOT NULL,  -- Its request on the bus, which has its state.
        name TEXT NOT NULL,
        source TEXT NOT NULL,
        UNIQUE (id, session)
    ) STRICT;
    CREATE INDEX workflow_runs_by_session ON workflow_runs (session);
    CREATE TABLE workflow_steps (
        run INTEGER NOT NULL REFERENCES workflow_runs ON DELETE CASCADE,
        name TEXT NOT NULL,
        tool TEXT NOT NULL,
        needs TEXT NOT NULL,
        state TEXT NOT NULL DEFAULT 'pending',
        started REAL,
        finished REAL,
        call_id TEXT,  -- The logged call that has its result.
        problem TEXT,  -- Why it has no call.
        UNIQUE (run, name)
    ) STRICT;
    """
]
_RUNS = """
    SELECT run.number, run.id, run.name, sessions.id AS session, run.session AS session_number, request.state,
           request.created, request.finished, request.call_id, request.preset, request.workspace,
           request.finished IS NULL AND NOT is_alive(request.owner) AS left_alone
    FROM workflow_runs AS run JOIN sessions ON sessions.number = run.session
    JOIN bus_requests AS request ON request.session = run.session AND request.id = run.id
"""


async def migrate(store: Store) -> None:
    await store.migrate("workflows", _MIGRATIONS)


def begun(store: Store, session: int, run_id: str) -> Row | None:
    return next(iter(store.read("SELECT * FROM workflow_runs WHERE id = ? AND session = ?", run_id, session)), None)


def begin(db: Connection, run: tuple[int, str, str, str], steps: list[tuple[str, str, str]]) -> int:
    sql = "INSERT INTO workflow_runs (session, id, name, source) VALUES (?, ?, ?, ?) RETURNING number"
    number: int = db.execute(sql, run).fetchall()[0][0]
    db.executemany(
        "INSERT INTO workflow_steps (run, name, tool, needs) VALUES (?, ?, ?, ?)", [(number, *step) for step in steps]
    )
    return number


def note_step(
    store: Store, run: int, name: str, state: str, call_id: str | None = None, problem: str | None = None
) -> None:
    """It need not be on disk first: a step's key, not this row, keeps it from running twice."""
    now = time.time()
    times = (now, None) if state == "running" else (None, None if state == "waiting" else now)
    sql = """UPDATE workflow_steps SET state = ?, started = coalesce(started, ?), finished = ?, call_id = ?, problem = ?
             WHERE run = ? AND name = ?"""
    store.write_soon(lambda db: db.execute(sql, (state, *times, call_id, problem, run, name)))


def ended_steps(store: Store, run: int) -> dict[str, Row]:
    sql = "SELECT * FROM workflow_steps WHERE run = ? AND finished IS NOT NULL AND call_id IS NOT NULL"
    return {row["name"]: row for row in store.read(sql, run)}


def steps_in_state(session: Session, run_id: str, state: str) -> list[Row]:
    sql = """SELECT * FROM workflow_steps
             WHERE run = (SELECT number FROM workflow_runs WHERE id = ? AND session = ?) AND state = ?"""
    return session.host.store.read(sql, run_id, session.number, state)


def is_awaited_elsewhere(session: Session, step: Row) -> bool:
    """Whether another live run waits on the same call as *step*. They then share one request for approval."""
    sql = """SELECT 1 FROM workflow_runs AS run JOIN bus_requests AS request USING (session, id)
             JOIN workflow_steps AS step ON step.run = run.number
             JOIN calls ON calls.session = run.session AND calls.id = step.call_id
             WHERE run.session = ?1 AND run.number != ?2 AND step.state = 'waiting'
                 AND request.finished IS NULL AND NOT request.cancel_requested
                 AND (calls.tool, arguments) = (SELECT tool, arguments FROM calls WHERE session = ?1 AND id = ?3)"""
    return bool(session.host.store.read(sql, session.number, step["run"], step["call_id"]))


def _has_runs(store: Store) -> bool:
    return bool(store.read("SELECT 1 FROM sqlite_schema WHERE name = 'workflow_runs'"))


def newest(store: Store, limit: int, session_id: str | None = None) -> list[dict[str, Any]]:
    condition = f"WHERE run.session = {require_session(store, session_id)['number']}" if session_id else ""
    rows = store.read(f"{_RUNS} {condition} ORDER BY run.number DESC LIMIT ?", limit) if _has_runs(store) else []
    return [summary(store, row) for row in rows]


def find(store: Store, run_id: str, session_id: str | None) -> Row:
    sql = f"{_RUNS} WHERE run.id = ?1 AND (?2 IS NULL OR sessions.id = ?2) LIMIT 10"
    rows = store.read(sql, well_formed(run_id), session_id and well_formed(session_id)) if _has_runs(store) else []
    if not rows:
        raise ConfigError(f"There is no run {run_id!r}. `hostbus workflows` lists them.")
    if len(rows) > 1:
        names = ", ".join(row["session"] for row in rows)
        raise ConfigError(f"Several sessions have a run {run_id}: {names}. Choose one with --session.")
    return rows[0]


def summary(store: Store, run: Row) -> dict[str, Any]:
    sql = "SELECT state, count(*) AS count FROM workflow_steps WHERE run = ? GROUP BY state"
    counts = {row["state"]: row["count"] for row in store.read(sql, run["number"])}
    state = run["state"]
    if run["left_alone"]:
        state = "waiting" if "waiting" in counts and "running" not in counts else "interrupted"
    return {
        "run": run["id"],
        "workflow": run["name"],
        "session": run["session"],
        "state": state,
        "steps_succeeded": counts.get("succeeded", 0),
        "step_count": sum(counts.values()),
        "started_at": iso_time(run["created"]),
        "finished_at": run["finished"] and iso_time(run["finished"]),
    }


def steps(store: Store, run: Row) -> list[dict[str, Any]]:
    """Each with its call's logged result, which is as post-execute left it."""
    sql = """SELECT step.*, calls.result FROM workflow_steps AS step
             LEFT JOIN calls ON calls.session = ? AND calls.id = step.call_id WHERE run = ? ORDER BY step.rowid"""
    return [_step(row, run) for row in store.read(sql, run["session_number"], run["number"])]


def _step(row: Row, run: Row) -> dict[str, Any]:
    state = row["state"]
    if run["finished"] and state in ("pending", "waiting"):
        state = "skipped"
    elif state == "running" and (run["finished"] or run["left_alone"]):
        state = "cancelled" if run["state"] == "cancelled" else "interrupted"
    return {
        "step": row["name"],
        "tool": row["tool"],
        "needs": row["needs"].split(),
        "state": state,
        "call_id": row["call_id"],
        "seconds": row["started"] and row["finished"] and round(row["finished"] - row["started"], 3),
        "result": loads(row["result"] or row["problem"] or "null"),
    }


async def send_again(session: Session, run: Row) -> Result:
    """Join, recover or replay *run*, by its key and the arguments that it was given."""
    first = session.logged_call(run["call_id"])
    arguments = first.arguments if first.tool == TOOL_NAME else first.arguments["payload"]["input"]
    if "/" in run["id"]:
        raise ConfigError(f"The run {run['id']} is a step of another job. Use `hostbus resume {session.id}`.")
    return await session.call(TOOL_NAME, arguments, key=run["id"])
