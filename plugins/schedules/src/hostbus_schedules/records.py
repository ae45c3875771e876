"""Schedules and their firings. Each function that takes `db` runs in one transaction, so schedulers can race."""

import time
from pathlib import Path
from sqlite3 import Connection, Row
from typing import Any

from hostbus import ConfigError, Session, Store, ToolError, iso_time
from hostbus.strict_json import dumps, loads, well_formed

from .entries import Entry, new_name
lazy from .timing import Timing

MAX_SCHEDULES = 1000
KEPT_FIRINGS = 100
GRACE_SECONDS = 60  # A time that is found later than this was missed.

_MIGRATIONS = [
    """
    CREATE TABLE schedules (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        name TEXT NOT NULL UNIQUE,
        cron TEXT NOT NULL,
        time_zone TEXT NOT NULL,
        missed TEXT NOT NULL,
        tool TEXT NOT NULL,
        arguments TEXT NOT NULL,
        preset TEXT NOT NULL,
        preset_files TEXT NOT NULL,
        workspace TEXT NOT NULL,
        paused INTEGER NOT NULL DEFAULT 0,
        next_due INTEGER
    ) STRICT;
    CREATE INDEX schedules_by_session ON schedules (session);
    CREATE INDEX schedules_by_time ON schedules (next_due) WHERE NOT paused;
    CREATE TABLE schedule_firings (
        schedule INTEGER NOT NULL REFERENCES schedules ON DELETE CASCADE,
        due INTEGER NOT NULL,
        key TEXT NOT NULL,  -- Of its request.
        state TEXT NOT NULL,
        owner TEXT,
        finished REAL,
        call_id TEXT,  -- The logged call that has its whole result.
        report TEXT NOT NULL DEFAULT '',  -- An excerpt of the result, as post-execute left it.
        PRIMARY KEY (schedule, due)
    ) STRICT;
    CREATE INDEX open_firings ON schedule_firings (schedule) WHERE finished IS NULL;
    CREATE TABLE schedulers (owner TEXT PRIMARY KEY) STRICT;
    """
]
_SCHEDULES = "SELECT schedules.*, sessions.id AS session_id FROM schedules JOIN sessions ON sessions.number = session"
_DUE = "SELECT * FROM schedules WHERE NOT paused AND next_due <= ?"
_UNATTENDED = """
    SELECT schedules.*, due, key, owner FROM schedule_firings INDEXED BY open_firings
    JOIN schedules ON number = schedule WHERE finished IS NULL AND NOT paused AND owner IS NOT ? AND NOT is_alive(owner)
        AND due = (SELECT min(due) FROM schedule_firings WHERE schedule = number AND finished IS NULL)
"""
_IS_CUT_OFF = "finished IS NULL AND state = 'running' AND NOT is_alive(owner)"
_ARE_CUT_OFF = f"SELECT {_IS_CUT_OFF} FROM schedule_firings WHERE schedule = ? AND finished IS NULL"


async def migrate(store: Store) -> None:
    await store.migrate("schedules", _MIGRATIONS)


def timing_of(schedule: Row) -> Timing:
    return Timing(schedule["cron"], schedule["time_zone"])


# Managing


async def add(session: Session, entry: Entry) -> Row:
    name, timing, host = entry.name or new_name(), entry.timing(), session.host
    preset = (host.preset.name, dumps([str(path) for path in host.preset.files]))
    what = (entry.missed, entry.tool, dumps(entry.arguments), *preset, str(session.workspace))
    row = (session.number, name, timing.cron, timing.time_zone, *what, timing.next_after(time.time()))

    def insert(db: Connection) -> None:
        if db.execute("SELECT count(*) FROM schedules").fetchone()[0] >= MAX_SCHEDULES:
            raise ToolError("SCHEDULE_LIMIT", f"There are {MAX_SCHEDULES} schedules already. Remove some.")
        if not db.execute(
            """INSERT INTO schedules (session, name, cron, time_zone, missed, tool, arguments, preset, preset_files,
                                      workspace, next_due)
               VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING""",
            row,
        ).rowcount:
            raise ToolError("NAME_TAKEN", f"There is already a schedule {name}. Remove it, or choose another name.")

    await host.store.write(insert)
    return require(host.store, name)


def find(store: Store, name: str) -> Row | None:
    return next(iter(store.read(f"{_SCHEDULES} WHERE name = ?", well_formed(name))), None)


def require(store: Store, name: str) -> Row:
    if schedule := find(store, name):
        return schedule
    raise ConfigError(f"There is no schedule {name[:100]!r}. `hostbus schedule` lists them.")


def every(store: Store) -> list[Row]:
    return store.read(f"{_SCHEDULES} ORDER BY name")


def preset_files(store: Store) -> list[Path]:
    return [Path(path) for (path,) in store.read("SELECT DISTINCT value FROM schedules, json_each(preset_files)")]


async def change(store: Store, schedule: Row, action: str) -> None:
    """`pause`, `resume` or `remove`. The times that pass during a pause are not made up for."""
    number = schedule["number"]
    sql, parameters = {
        "pause": ("UPDATE schedules SET paused = 1 WHERE number = ?", (number,)),
        "resume": (
            "UPDATE schedules SET paused = 0, next_due = ? WHERE number = ? AND paused",
            (timing_of(schedule).next_after(time.time()), number),
        ),
        "remove": ("DELETE FROM schedules WHERE number = ?", (number,)),
    }[action]
    await store.write(lambda db: db.execute(sql, parameters).rowcount)


def summary(store: Store, schedule: Row) -> dict[str, Any]:
    due, last = schedule["next_due"], firings(store, schedule, 1)
    return {
        **{name: schedule[name] for name in ("name", "cron", "time_zone", "missed", "tool")},
        "arguments": loads(schedule["arguments"]),
        "state": "paused" if schedule["paused"] else "active",
        "next": timing_of(schedule).local(due) if due and not schedule["paused"] else None,
        "last": last[0]["state"] if last else None,
        "session": schedule["session_id"],
        "preset": schedule["preset"],
        "workspace": schedule["workspace"],
    }


def firings(store: Store, schedule: Row, limit: int = KEPT_FIRINGS) -> list[dict[str, Any]]:
    """Those that have not ended, and then the newest."""
    sql = f"""SELECT *, {_IS_CUT_OFF} AS cut_off FROM schedule_firings
              WHERE schedule = ? ORDER BY finished IS NOT NULL, due DESC LIMIT ?"""
    return [
        {
            "due": timing_of(schedule).local(row["due"]),
            "key": row["key"] or None,
            "state": "interrupted" if row["cut_off"] else row["state"],
            "finished_at": row["finished"] and iso_time(row["finished"]),
            "call_id": row["call_id"],
            "report": row["report"],
        }
        for row in store.read(sql, schedule["number"], limit)
    ]


def is_served(store: Store) -> bool:
    return bool(store.read("SELECT 1 FROM schedulers WHERE is_alive(owner) LIMIT 1"))


# Firing


def enrol(db: Connection, owner: str) -> None:
    db.execute("DELETE FROM schedulers WHERE NOT is_alive(owner)")
    db.execute("INSERT OR IGNORE INTO schedulers VALUES (?)", (owner,))


def has_work(store: Store, now: float) -> bool:
    return bool(store.read(f"{_DUE} LIMIT 1", now) or store.read(f"{_UNATTENDED} LIMIT 1", store.owners.mine))


def claim(db: Connection, owner: str, now: float) -> list[Row]:
    """Make a firing of each schedule that is due, and take all that have no live scheduler. Each has its schedule."""
    for schedule in db.execute(_DUE, (now,)).fetchall():
        _advance(db, schedule, now)
    taken = db.execute(_UNATTENDED, (owner,)).fetchall()
    sql = "UPDATE schedule_firings SET owner = ? WHERE schedule = ? AND due = ?"
    db.executemany(sql, [(owner, firing["number"], firing["due"]) for firing in taken])
    return taken


def _advance(db: Connection, schedule: Row, now: float) -> None:
    number, first, timing = schedule["number"], schedule["next_due"], timing_of(schedule)
    due = timing.last_due(first, now)
    db.execute("UPDATE schedules SET next_due = ? WHERE number = ?", (timing.next_after(now), number))
    # OR IGNORE, since a schedule that is resumed after the clock was set back meets its old times again.
    sql = "INSERT OR IGNORE INTO schedule_firings (schedule, due, key, state, finished, report) VALUES (?,?,?,?,?,?)"
    is_missed = schedule["missed"] == "skip" and now - due > GRACE_SECONDS
    if first < due or is_missed:
        db.execute(sql, (number, first, "", "missed", now, f"No scheduler ran until {timing.local(now)}."))
    if not is_missed:
        key = f"schedule.{schedule['name']}.{number}.{due}"  # The number sets it apart from a removed one of that name.
        # A firing that lost its scheduler may have ended long ago, so the new one queues until it has been recovered.
        open_firings = db.execute(_ARE_CUT_OFF, (number,)).fetchall()
        if [is_cut_off for (is_cut_off,) in open_firings] not in ([], [True]):
            db.execute(sql, (number, due, "", "skipped", now, "An earlier firing had not ended."))
        else:
            db.execute(sql, (number, due, key, "queued", None, ""))
    db.execute(
        """DELETE FROM schedule_firings WHERE schedule = ?1 AND finished IS NOT NULL
           AND due <= (SELECT due FROM schedule_firings WHERE schedule = ?1 ORDER BY due DESC LIMIT 1 OFFSET ?2)""",
        (number, KEPT_FIRINGS),
    )


def is_active(store: Store, firing: Row) -> bool:
    return bool(store.read("SELECT 1 FROM schedules WHERE number = ? AND NOT paused", firing["number"]))


def update_firing(db: Connection, firing: Row, **columns: Any) -> None:
    sql = f"UPDATE schedule_firings SET {' = ?, '.join(columns)} = ? WHERE schedule = ? AND due = ?"
    db.execute(sql, (*columns.values(), firing["number"], firing["due"]))
