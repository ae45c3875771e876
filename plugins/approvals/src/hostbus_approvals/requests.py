"""Stored requests and their answers. Each function that takes `db` runs in one transaction, so processes can race."""

import hashlib
import os
import shlex
import time
from sqlite3 import Connection

import attrs

from hostbus import Call, ConfigError, Deny, Session, Store, iso_time
from hostbus.strict_json import canonical, well_formed

from .questions import Answer, Question

_MIGRATIONS = [
    """
    CREATE TABLE approvals (
        id TEXT PRIMARY KEY,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        digest BLOB NOT NULL,
        tool TEXT NOT NULL,
        reason TEXT NOT NULL,
        preview TEXT NOT NULL,
        from_model INTEGER NOT NULL,
        asked REAL NOT NULL,
        state TEXT NOT NULL DEFAULT 'waiting' CHECK (state IN ('waiting', 'approved', 'denied')),
        denial TEXT,
        used_by TEXT,  -- The call that used the answer up.
        used_by_key TEXT,
        root TEXT NOT NULL
    ) STRICT;
    CREATE INDEX approvals_by_call ON approvals (session, digest);
    CREATE UNIQUE INDEX unused_approvals ON approvals (session, digest) WHERE used_by IS NULL;
    """,
]
_UNUSED = "session = ? AND digest = ? AND used_by IS NULL"
_REQUESTS = """
    SELECT approvals.id, sessions.id, workspace, tool, reason, preview, from_model, asked, root
    FROM approvals JOIN sessions ON number = session
"""


@attrs.frozen
class Request:
    """A call that was put to a person. If it is `from_model`, `resume` sends it again; otherwise its caller does."""

    id: str
    session: str
    workspace: str
    tool: str
    reason: str
    preview: str
    from_model: bool = attrs.field(converter=bool)
    asked_at: str = attrs.field(converter=iso_time)
    root: str  # The session to resume: this one, or the one whose work it is doing.


def resume_command(session_id: str) -> str:
    return f"hostbus resume {'-- ' * session_id.startswith('-')}{shlex.quote(session_id)}"


async def migrate(store: Store) -> None:
    await store.migrate("approvals", _MIGRATIONS)


async def waiting(store: Store) -> list[Request]:
    """The requests that nobody has answered, oldest first."""
    await migrate(store)
    return [
        Request(*row) for row in store.read(f"{_REQUESTS} WHERE used_by IS NULL AND state = 'waiting' ORDER BY asked")
    ]


async def decide(store: Store, request_id: str, answer: Answer) -> Request:
    """Answer a request, or change an answer that no call has used yet. This runs nothing."""
    request_id = well_formed(request_id)

    def update(db: Connection) -> Request:
        row = db.execute("SELECT state, used_by FROM approvals WHERE id = ?", (request_id,)).fetchone()
        if row is None:
            raise ConfigError(f"There is no request {request_id!r}. `hostbus approvals` lists those that wait.")
        if row["used_by"]:
            raise ConfigError(f"The request {request_id} was {row['state']}, and its call has already had that answer.")
        _set_answer(db, request_id, answer)
        return Request(*db.execute(f"{_REQUESTS} WHERE approvals.id = ?", (request_id,)).fetchone())

    await migrate(store)
    return await store.write(update)


def use_answer(db: Connection, call: Call) -> Answer | None:
    """The answer that *call* has had before, or else an unused one, which it uses up.

    Recovery passes the policy again with the same call id, and a resent key never runs again, so neither asks twice.
    """
    subject = _subject(call)
    own = "session = ? AND digest = ? AND (used_by = ? OR used_by_key = ? AND state = 'approved')"
    use = f"UPDATE approvals SET used_by = ?, used_by_key = ? WHERE {_UNUSED} AND state != 'waiting' RETURNING denial"
    rows = db.execute(f"SELECT denial FROM approvals WHERE {own}", (*subject, call.id, call.key)).fetchall()
    for (denial,) in rows or db.execute(use, (call.id, call.key, *subject)).fetchall():
        return True if denial is None else Deny(denial)
    return None


def add_request(db: Connection, question: Question) -> str:
    """The id of the unused request for this call, which is added if there is none."""
    call = question.call
    shown = well_formed(question.reason), well_formed(question.preview)
    sql = """
        INSERT INTO approvals (id, session, digest, tool, reason, preview, from_model, asked, root)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (session, digest) WHERE used_by IS NULL DO UPDATE
        SET reason = excluded.reason, preview = excluded.preview, from_model = excluded.from_model, root = excluded.root
        RETURNING id
    """
    origin = (call.root.from_model, time.time(), call.session.root.id)
    row = (os.urandom(6).hex(), *_subject(call), call.tool, *shown, *origin)
    return str(db.execute(sql, row).fetchall()[0]["id"])


def keep_answer(db: Connection, question: Question, answer: Answer) -> None:
    """Store an answer given on the spot, as used by its call. It also settles a request that was waiting."""
    request_id, call = add_request(db, question), question.call
    _set_answer(db, request_id, answer)
    db.execute("UPDATE approvals SET used_by = ?, used_by_key = ? WHERE id = ?", (call.id, call.key, request_id))


def withdraw(db: Connection, session: Session, call: Call | None) -> None:
    if call:
        db.execute(f"DELETE FROM approvals WHERE {_UNUSED}", _subject(call))
    else:
        db.execute("DELETE FROM approvals WHERE session = ? AND used_by IS NULL", (session.number,))


def _set_answer(db: Connection, request_id: str, answer: Answer) -> None:
    state, denial = ("approved", None) if answer is True else ("denied", well_formed(answer.reason))
    db.execute("UPDATE approvals SET state = ?, denial = ? WHERE id = ?", (state, denial, request_id))


def _subject(call: Call) -> tuple[int, bytes]:
    """What an answer is bound to. A session can move to another folder, where the same arguments mean other files."""
    text = canonical([call.tool, call.arguments, str(call.session.workspace)])
    return call.session.number, hashlib.sha256(text.encode()).digest()
