"""Teams, their members and their logs. Each function that takes `db` runs in one transaction."""

import time
from collections.abc import Sequence
from sqlite3 import Connection
from typing import Any

import attrs

from hostbus import Session, Store, ToolError, iso_time, suggest
from hostbus.strict_json import well_formed
from hostbus_subagents import screened_text

PAGE = 50
_MIGRATIONS = [
    """
    CREATE TABLE teams (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        name TEXT NOT NULL,
        brief TEXT NOT NULL,
        preset TEXT NOT NULL,
        made_by TEXT NOT NULL,  -- The unique id of that request.
        state TEXT NOT NULL DEFAULT 'open' CHECK (state IN ('open', 'paused', 'closed')),
        planned_at INTEGER NOT NULL DEFAULT 0,  -- How many posts there were when the latest rounds were planned.
        UNIQUE (session, name)
    ) STRICT;
    CREATE TABLE team_members (
        number INTEGER PRIMARY KEY,
        team INTEGER NOT NULL REFERENCES teams ON DELETE CASCADE,
        name TEXT NOT NULL,
        role TEXT NOT NULL,
        session TEXT NOT NULL,  -- That of its subagent.
        seen INTEGER NOT NULL DEFAULT 0,  -- How many posts there were before its last finished turn.
        UNIQUE (team, name)
    ) STRICT;
    CREATE TABLE team_posts (
        team INTEGER NOT NULL REFERENCES teams ON DELETE CASCADE,
        position INTEGER NOT NULL,  -- From 0.
        at REAL NOT NULL,
        author TEXT NOT NULL,
        text TEXT NOT NULL,
        screened_by TEXT NOT NULL,
        UNIQUE (team, position)
    ) STRICT;
    CREATE TABLE team_runs (  -- The bus's requests that take the turns.
        unique_id TEXT PRIMARY KEY,
        team INTEGER NOT NULL REFERENCES teams ON DELETE CASCADE,
        id TEXT NOT NULL,
        owner TEXT,  -- None while it waits for an approval.
        seconds REAL NOT NULL DEFAULT 0,
        outcome TEXT
    ) STRICT;
    CREATE INDEX team_runs_by_team ON team_runs (team);
    CREATE UNIQUE INDEX one_run_at_a_time ON team_runs (team) WHERE outcome IS NULL;
    CREATE TABLE team_turns (  -- Those that are left to take.
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        team INTEGER NOT NULL REFERENCES teams ON DELETE CASCADE,
        member INTEGER NOT NULL,
        round INTEGER NOT NULL,
        rounds INTEGER NOT NULL,
        batch INTEGER NOT NULL,  -- The turns of a batch are taken together, and see the same posts.
        posts INTEGER,  -- How many it sees.
        begun INTEGER NOT NULL DEFAULT 0
    ) STRICT;
    CREATE INDEX team_turns_by_batch ON team_turns (team, batch);
    """,
]
_TEAMS = """
    SELECT teams.number, sessions.id, name, brief, teams.preset, planned_at
    FROM teams JOIN sessions ON sessions.number = session
"""


@attrs.frozen
class Team:
    number: int
    session: str
    name: str
    brief: str
    preset: str
    planned_at: int


async def migrate(store: Store) -> None:
    await store.migrate("teams", _MIGRATIONS)


def newest(store: Store, limit: int, session: int | None = None, name: str | None = None) -> list[Team]:
    """Oldest first, of one *session* or *name* if given."""
    given = {"session": session, "name": name and well_formed(name)}
    given = {column: value for column, value in given.items() if value is not None}
    conditions = " AND ".join(["1", *(f"{column} = ?" for column in given)])
    rows = store.read(f"{_TEAMS} WHERE {conditions} ORDER BY teams.number DESC LIMIT ?", *given.values(), limit)
    return [Team(*row) for row in reversed(rows)]


def named(session: Session, name: str) -> Team:
    store = session.host.store
    for team in newest(store, 1, session.number, name):
        return team
    known = [team.name for team in newest(store, 100, session.number)]
    advice = suggest(name, known) if known else "make one with team_create"
    raise ToolError("NOT_FOUND", f"This session has no team {name[:128]!r}; {advice}")


def members(store: Store, team: Team) -> list[dict[str, str]]:
    sql = "SELECT name, role, session FROM team_members WHERE team = ? ORDER BY number"
    return [dict(row) for row in store.read(sql, team.number)]


def summary(store: Store, team: Team) -> dict[str, Any]:
    sql = """
        WITH left AS (SELECT count(*) AS turns FROM team_turns WHERE team = ?1)
        SELECT coalesce(
            nullif(state, 'open'),
            (SELECT CASE WHEN owner IS NULL THEN 'waiting' WHEN is_alive(owner) THEN 'running' ELSE 'interrupted' END
             FROM team_runs WHERE team = ?1 AND outcome IS NULL),
            iif(turns, 'stopped', 'idle')
        ), turns FROM teams, left WHERE number = ?1"""
    ((state, turns_left),) = store.read(sql, team.number)
    about = {"name": team.name, "session": team.session, "state": state, "turns_left": turns_left}
    return about | {"post_count": store.look(lambda db: count_posts(db, team))}


async def page(session: Session, team: Team, offset: int | None) -> dict[str, Any]:
    """The team, with its posts from *offset*, or else the last ones."""
    store = session.host.store
    about = summary(store, team)
    about |= {"brief": team.brief, "members": members(store, team)}
    offset = max(0, about["post_count"] - PAGE) if offset is None else offset
    return about | {"offset": offset, "posts": await posts(session, team, offset, offset + PAGE)}


async def posts(session: Session, team: Team, start: int, stop: int) -> list[dict[str, str]]:
    """A member's post is its report, so policies that were switched on after it see it now."""
    sql = """SELECT at, author, text, screened_by, session FROM team_posts post
             LEFT JOIN team_members member ON member.team = post.team AND name = author
             WHERE post.team = ? AND position >= ? AND position < ? ORDER BY position"""
    found = []
    for at, author, text, screened_by, member in session.host.store.read(sql, team.number, start, stop):
        shown = await screened_text(session, member, text, screened_by) if member else text
        found.append({"at": iso_time(at), "author": author, "text": shown})
    return found


def count_posts(db: Connection, team: Team) -> int:
    sql = "SELECT coalesce(max(position) + 1, 0) FROM team_posts WHERE team = ?"
    return int(db.execute(sql, (team.number,)).fetchone()[0])


def is_made(db: Connection, session: Session, name: str, made_by: str) -> bool:
    """Whether the request *made_by* has made the team already. If another has, this raises."""
    row = db.execute("SELECT made_by FROM teams WHERE session = ? AND name = ?", (session.number, name)).fetchone()
    if row and row[0] != made_by:
        raise ToolError("NAME_TAKEN", f"There is a team {name} already. Use it, or another name.")
    return row is not None


def add(db: Connection, session: Session, name: str, brief: str, made_by: str, roster: Sequence[Sequence[str]]) -> None:
    """*roster* has each member's name, role and session."""
    if not is_made(db, session, name, made_by):
        sql = "INSERT INTO teams (session, name, brief, preset, made_by) VALUES (?, ?, ?, ?, ?)"
        team = db.execute(sql, (session.number, name, brief, session.host.preset.name, made_by)).lastrowid
        sql = "INSERT INTO team_members (team, name, role, session) VALUES (?, ?, ?, ?)"
        db.executemany(sql, [(team, *member) for member in roster])


def stored_state(db: Connection, team: Team) -> str:
    return str(db.execute("SELECT state FROM teams WHERE number = ?", (team.number,)).fetchone()[0])


def require_unclosed(db: Connection, team: Team) -> None:
    if stored_state(db, team) == "closed":
        raise ToolError("TEAM_CLOSED", f"The team {team.name} is closed, and can only be read. Make a new one.")


def set_state(db: Connection, team: Team, state: str) -> None:
    if state != "closed":
        require_unclosed(db, team)
    db.execute("UPDATE teams SET state = ? WHERE number = ?", (state, team.number))


def add_post(db: Connection, team: Team, author: str, text: str, screened_by: str = "") -> None:
    row = (team.number, count_posts(db, team), time.time(), author, text, screened_by)
    db.execute("INSERT INTO team_posts VALUES (?, ?, ?, ?, ?, ?)", row)
