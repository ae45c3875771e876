"""The bus's tables. Each write is a compare-and-set, because any number of processes share them."""

import bisect
import hashlib
import time
from sqlite3 import Connection, Row
from typing import Any

import attrs

from hostbus import Call, ToolError
from hostbus.strict_json import canonical

from .protocol import MAX_MESSAGES, Message

MIGRATIONS = [
    """
    CREATE TABLE bus_requests (
        number INTEGER PRIMARY KEY,  -- Rises with the clock, so a deleted one is not reused.
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        id TEXT NOT NULL,
        handler TEXT NOT NULL,
        digest BLOB NOT NULL,  -- Of the input, which is in the logged call.
        call_id TEXT NOT NULL,
        message_id TEXT,
        preset TEXT NOT NULL,
        workspace TEXT NOT NULL,
        recoverable INTEGER NOT NULL,
        variant TEXT NOT NULL,
        owner TEXT,
        created REAL NOT NULL,
        state TEXT NOT NULL,
        sequence INTEGER NOT NULL,
        started REAL,
        finished REAL,
        progress ANY,
        progress_text TEXT NOT NULL DEFAULT '',
        cancel_requested INTEGER NOT NULL DEFAULT 0,
        poked INTEGER NOT NULL DEFAULT 0,  -- Another process asked to cancel, and the owner has not seen it yet.
        background INTEGER NOT NULL DEFAULT 0,
        recoveries INTEGER NOT NULL DEFAULT 0,
        delivered INTEGER NOT NULL DEFAULT 0,
        expires REAL,
        screened_by TEXT NOT NULL DEFAULT '',  -- The post-execute policies that have seen its outcome.
        checkpoint TEXT,
        error TEXT,
        message TEXT,
        traceback TEXT,
        resolution TEXT,
        result TEXT,
        UNIQUE (session, id)
    ) STRICT;
    CREATE INDEX bus_pending ON bus_requests (session) WHERE NOT delivered;  -- Every live request is among them.
    CREATE INDEX bus_poked ON bus_requests (owner) WHERE poked;
    CREATE INDEX bus_expiring ON bus_requests (expires) WHERE expires IS NOT NULL;
    CREATE INDEX bus_troubled ON bus_requests (state) WHERE state IN ('failed', 'cancelled', 'unknown');
    CREATE TABLE bus_messages (  -- Those after a request's first. Within a request, a message's type is its content.
        request INTEGER NOT NULL REFERENCES bus_requests ON DELETE CASCADE,
        id TEXT NOT NULL,
        type TEXT NOT NULL,
        PRIMARY KEY (request, id)
    ) STRICT, WITHOUT ROWID;
    CREATE TABLE bus_guests (  -- Processes that wait for a request which another owns.
        request INTEGER NOT NULL REFERENCES bus_requests ON DELETE CASCADE,
        owner TEXT NOT NULL,
        PRIMARY KEY (request, owner)
    ) STRICT, WITHOUT ROWID;
    CREATE TRIGGER bus_keeps_busy_sessions BEFORE DELETE ON sessions
    WHEN EXISTS (
        SELECT 1 FROM bus_requests INDEXED BY bus_pending
        WHERE session = old.number AND NOT delivered AND finished IS NULL AND is_alive(owner)
    )
    BEGIN SELECT RAISE(ABORT, 'a job is running in it; stop that with `hostbus jobs cancel`'); END;
    """
]

_PENDING = "SELECT * FROM bus_requests INDEXED BY bus_pending WHERE session = ? AND NOT delivered"


@attrs.define(eq=False, on_setattr=attrs.setters.NO_OP)
class Record:
    """A row of `bus_requests`."""

    session: int
    id: str
    handler: str
    digest: bytes
    call_id: str
    message_id: str | None
    preset: str
    workspace: str
    recoverable: int
    variant: str
    owner: str | None
    created: float = attrs.Factory(time.time)
    number: int = 0
    state: str = "queued"
    sequence: int = -1
    started: float | None = None
    finished: float | None = None
    progress: float | None = None
    progress_text: str = ""
    cancel_requested: bool = attrs.field(default=False, converter=bool)
    poked: int = 0
    background: int = 0
    recoveries: int = 0
    delivered: int = 0
    expires: float | None = None
    screened_by: str = ""
    checkpoint: str | None = None
    error: str | None = None
    message: str | None = None
    traceback: str | None = None
    resolution: str | None = None
    result: str | None = None

    @property
    def ended(self) -> bool:
        return self.finished is not None

    @property
    def key(self) -> tuple[int, str]:
        return self.session, self.id

    @property
    def topic(self) -> str:
        """That of the notice which tells the model that it has ended."""
        return f"bus:{self.id}"

    @property
    def is_nested(self) -> bool:
        return "/" in self.id

    @property
    def parent_id(self) -> str:
        """That of the request which this one is a step of."""
        return self.id.rpartition("/")[0]


def digest_of(work: Call) -> bytes:
    return digest_of_input(work.tool, work.arguments)


def digest_of_input(handler: str, arguments: object) -> bytes:
    return hashlib.sha256(canonical([handler, arguments]).encode()).digest()[:16]


def from_row(row: Row) -> Record:
    record = Record(**row)
    if record.expires is not None and record.expires <= time.time():  # The sweep is lazy.
        record.result, record.error = None, "RESULT_EXPIRED"
    return record


def find(db: Connection, session: int, request_id: str) -> Record | None:
    row = db.execute("SELECT * FROM bus_requests WHERE session = ? AND id = ?", (session, request_id)).fetchone()
    return from_row(row) if row else None


def live(db: Connection, session: int) -> list[Record]:
    return [from_row(row) for row in db.execute(f"{_PENDING} AND finished IS NULL ORDER BY number", (session,))]


def undelivered(db: Connection, session: int, limit: int) -> list[Record]:
    sql = f"{_PENDING} AND (background OR NOT instr(id, '/')) ORDER BY number DESC LIMIT ?"
    return [from_row(row) for row in db.execute(sql, (session, limit))]


def last_with_stem(db: Connection, session: int, stem: str) -> tuple[int, bool]:
    """The highest N among the ids STEM.N, and whether that request was delivered. They count up from 1."""

    def delivered(count: int) -> bool | None:
        sql = "SELECT delivered FROM bus_requests WHERE session = ? AND id = ?"
        row = db.execute(sql, (session, f"{stem}.{count}")).fetchone()
        return bool(row[0]) if row else None

    bound = 1
    while delivered(bound) is not None:
        bound *= 2
    count = bisect.bisect_left(range(1, bound), True, key=lambda each: delivered(each) is None)
    return count, not count or bool(delivered(count))


def admit(db: Connection, record: Record, started: float | None) -> int | None:
    """Add *record*, running if *started*. Returns its number, or `None` if another process has added the same key."""
    state = ("running", 1, started) if started else ("queued", 0, None)
    identity = (record.session, record.id, record.handler, record.digest, record.call_id, record.message_id or "")
    origin = (record.preset, record.workspace, record.recoverable, record.variant)
    added = db.execute(
        """INSERT INTO bus_requests (session, id, handler, digest, call_id, message_id, preset, workspace, recoverable,
                                     variant, owner, created, state, sequence, started, number)
           VALUES (?, ?, ?, ?, ?, nullif(?, ''), ?, ?, ?, ?, ?, ?, ?, ?, ?,
                   max(?, (SELECT ifnull(max(number), 0) + 1 FROM bus_requests))) ON CONFLICT DO NOTHING""",
        (*identity, *origin, record.owner, record.created, *state, time.time_ns() // 1000),
    )
    return added.lastrowid if added.rowcount else None


def claim(db: Connection, record: Record, owner: str) -> Record | None:
    """Take *record* over from its dead owner. Of all the processes that try, one gets it."""
    rows = db.execute(
        """UPDATE bus_requests SET owner = ?, poked = 0, recoveries = recoveries + (state = 'running')
           WHERE number = ? AND owner IS ? AND finished IS NULL RETURNING *""",
        (owner, record.number, record.owner),
    ).fetchall()
    return from_row(rows[0]) if rows else None


def update(db: Connection, record: Record, **columns: Any) -> bool:
    """Set *columns*, unless the request has ended or changed hands."""
    assignments = " = ?, ".join(columns)
    sql = f"UPDATE bus_requests SET {assignments} = ? WHERE number = ? AND owner = ? AND finished IS NULL"
    return db.execute(sql, (*columns.values(), record.number, record.owner)).rowcount == 1


def end(db: Connection, record: Record) -> None:
    """Like `update`, for every request's last. It binds no `None` or `bool`, which sqlite3 is slow at."""
    outcome = (record.state, record.result or "", record.error or "", record.message or "", record.traceback or "")
    progress = (-1 if record.progress is None else record.progress, record.progress_text, record.sequence)
    db.execute(
        """UPDATE bus_requests SET state = ?, result = nullif(?, ''), error = nullif(?, ''), message = nullif(?, ''),
               traceback = nullif(?, ''), progress = nullif(?, -1), progress_text = ?, sequence = ?, screened_by = ?,
               finished = ?, cancel_requested = ?
           WHERE number = ? AND owner = ? AND finished IS NULL""",
        (
            *outcome,
            *progress,
            record.screened_by,
            record.finished,
            +record.cancel_requested,
            record.number,
            record.owner,
        ),
    )


def ask_to_cancel(db: Connection, record: Record) -> list[str]:
    """Cancel a request and its steps, in whichever process. Queued ones end at once. Returns their ids, steps first.

    A step in the background goes on, and so do its own steps.
    """
    family = db.execute(
        """SELECT id, background FROM bus_requests WHERE session = ?1 AND finished IS NULL
           AND id >= ?2 AND id < ?2 || '0' AND (id = ?2 OR id > ?2 || '/') ORDER BY id DESC""",
        record.key,
    ).fetchall()
    spared = tuple(f"{each}/" for each, background in family if background and each != record.id)
    ids = [each for each, _ in family if not f"{each}/".startswith(spared)]
    db.executemany(
        "UPDATE bus_requests SET cancel_requested = 1, poked = 1 WHERE session = ? AND id = ?",
        [(record.session, each) for each in ids],
    )
    db.executemany(
        """UPDATE bus_requests SET state = 'cancelled', finished = ?, sequence = sequence + 2
           WHERE session = ? AND id = ? AND state = 'queued'""",
        [(time.time(), record.session, each) for each in ids],
    )
    return ids


def poked(db: Connection, owner: str) -> list[Row]:
    """The number, session and id of each of *owner*'s requests that another process has asked to cancel."""
    return db.execute("SELECT number, session, id FROM bus_requests WHERE poked AND owner = ?", (owner,)).fetchall()


def unpoke(db: Connection, number: int) -> None:
    db.execute("UPDATE bus_requests SET poked = 0 WHERE number = ?", (number,))


def guests(db: Connection, record: Record) -> list[str]:
    return [owner for (owner,) in db.execute("SELECT owner FROM bus_guests WHERE request = ?", (record.number,))]


def add_guest(db: Connection, guest: tuple[int, str]) -> None:
    db.execute("INSERT OR IGNORE INTO bus_guests VALUES (?, ?)", guest)


def drop_guest(db: Connection, guest: tuple[int, str]) -> None:
    db.execute("DELETE FROM bus_guests WHERE request = ? AND owner = ?", guest)


def write_receipt(db: Connection, record: Record, retention: float) -> None:
    """A step's result does not expire, since its parent may need it again however late it is recovered."""
    expires = time.time() + retention if record.result is not None and not record.is_nested else None
    sql = "UPDATE bus_requests SET delivered = 1, expires = ? WHERE number = ? AND NOT delivered"
    db.execute(sql, (expires, record.number))


def sweep(db: Connection, limit: int) -> int:
    return db.execute(
        """UPDATE bus_requests SET result = NULL, expires = NULL, error = 'RESULT_EXPIRED'
           WHERE number IN (SELECT number FROM bus_requests WHERE expires <= ? LIMIT ?)""",
        (time.time(), limit),
    ).rowcount


def note_message(db: Connection, record: Record, message: Message, *, keep: bool) -> ToolError | None:
    """Return the refusal that this message earns, if any. Otherwise remember it, if *keep*."""
    message_id, kind = message.id, message.type
    row = db.execute(
        "SELECT type FROM bus_messages WHERE request = ? AND id = ?", (record.number, message_id)
    ).fetchone()
    if earlier := "request" if message_id == record.message_id else row and row[0]:
        if earlier == kind:
            return None
        return ToolError("MESSAGE_CONFLICT", f"The messageId {message_id} was used for a {earlier}. Use a new one.")
    if kind != "cancel" and not record.ended:
        (count,) = db.execute("SELECT count(*) FROM bus_messages WHERE request = ?", (record.number,)).fetchone()
        if count + (record.message_id is not None) >= MAX_MESSAGES:
            advice = "Do not poll: send the first message again, or call job_wait, and it returns when the work ends."
            return ToolError("MESSAGE_LIMIT", f"This request has had {MAX_MESSAGES} messages. {advice}")
    if keep:
        db.execute("INSERT INTO bus_messages VALUES (?, ?, ?)", (record.number, message_id, kind))
    return None
