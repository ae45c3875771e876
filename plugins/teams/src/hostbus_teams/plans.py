"""A team's runs, and the turns that are left to take. Each function that takes `db` runs in one transaction."""

from sqlite3 import Connection

import attrs

from hostbus import Store

from . import records
from .records import Team


@attrs.frozen
class Turn:
    number: int
    batch: int
    round: int
    rounds: int
    begun: int
    member: str
    session: str
    seen: int

    @property
    def key(self) -> str:
        return f"turn-{self.number}"


def open_run(db: Connection, team: Team) -> tuple[str, str] | None:
    """The unique id and the job id of the run that has not ended."""
    row = db.execute(
        "SELECT unique_id, id FROM team_runs WHERE team = ? AND outcome IS NULL", (team.number,)
    ).fetchone()
    return (row[0], row[1]) if row else None


def add_run(db: Connection, team: Team, unique_id: str, job_id: str, owner: str) -> None:
    """A turn that an earlier run was stopped in begins again, with what has been posted since."""
    sql = "INSERT INTO team_runs (unique_id, team, id, owner) VALUES (?, ?, ?, ?)"
    db.execute(sql, (unique_id, team.number, job_id, owner))
    db.execute("UPDATE team_turns SET posts = NULL, begun = 0 WHERE team = ?", (team.number,))


def update_run(db: Connection, unique_id: str, **columns: object) -> None:
    sql = f"UPDATE team_runs SET {' = ?, '.join(columns)} = ? WHERE unique_id = ? AND outcome IS NULL"
    db.execute(sql, (*columns.values(), unique_id))


def plan(db: Connection, team: Team, rounds: int, *, parallel: bool) -> None:
    """Put these rounds in place of any turns that were left."""
    db.execute("DELETE FROM team_turns WHERE team = ?", (team.number,))
    db.execute("UPDATE teams SET planned_at = ? WHERE number = ?", (records.count_posts(db, team), team.number))
    members = db.execute("SELECT number FROM team_members WHERE team = ? ORDER BY number", (team.number,)).fetchall()
    turns = [(member, each) for each in range(1, rounds + 1) for (member,) in members]
    db.executemany(
        "INSERT INTO team_turns (team, member, round, rounds, batch) VALUES (?, ?, ?, ?, ?)",
        [
            (team.number, member, each, rounds, each if parallel else place)
            for place, (member, each) in enumerate(turns)
        ],
    )


def has_turns(db: Connection, team: Team) -> bool:
    return bool(db.execute("SELECT 1 FROM team_turns WHERE team = ?", (team.number,)).fetchone())


def next_batch(store: Store, team: Team) -> list[Turn]:
    sql = """SELECT turn.number, batch, round, rounds, begun, name, session, seen
             FROM team_turns turn JOIN team_members ON team_members.number = member
             WHERE turn.team = ?1 AND batch = (SELECT min(batch) FROM team_turns WHERE team = ?1)
             ORDER BY turn.number"""
    return [Turn(*row) for row in store.read(sql, team.number)]


def begin(db: Connection, team: Team, turn: Turn) -> int | None:
    """How many posts *turn* sees, or `None` if it must not begin. One that had begun goes on in spite of a pause."""
    if not turn.begun and records.stored_state(db, team) != "open":
        return None
    sql = "UPDATE team_turns SET posts = ? WHERE team = ? AND batch = ? AND posts IS NULL"
    db.execute(sql, (records.count_posts(db, team), team.number, turn.batch))
    sql = "UPDATE team_turns SET begun = 1 WHERE number = ? RETURNING posts"
    return int(db.execute(sql, (turn.number,)).fetchall()[0][0])


def finish(db: Connection, team: Team, turn: Turn, answer: str, screened_by: str) -> None:
    for member, posts in db.execute(
        "DELETE FROM team_turns WHERE number = ? RETURNING member, posts", (turn.number,)
    ).fetchall():
        db.execute("UPDATE team_members SET seen = ? WHERE number = ?", (posts, member))
        records.add_post(db, team, turn.member, answer, screened_by)
