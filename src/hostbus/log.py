"""The host's tables, and one session's log in them: its messages, its calls and their results."""

import sqlite3
import time
from typing import Any

from .calls import Call, Result
from .errors import session_deleted
from .store import Change, Store
from .strict_json import loads

MIGRATIONS = [
    """
    CREATE TABLE sessions (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        created REAL NOT NULL,
        preset TEXT NOT NULL,
        workspace TEXT NOT NULL,
        shared INTEGER NOT NULL,  -- A workspace's own session, with no turn and no fixed preset.
        models TEXT NOT NULL DEFAULT '[]',
        driver TEXT  -- The owner that is running its turn.
    ) STRICT;
    CREATE TABLE messages (
        position INTEGER PRIMARY KEY,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        at REAL NOT NULL,
        kind TEXT NOT NULL,
        data TEXT NOT NULL
    ) STRICT;
    CREATE INDEX messages_by_session ON messages (session);
    CREATE TABLE side_requests (  -- Model requests that tools made, outside the conversation.
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        usage TEXT NOT NULL
    ) STRICT;
    CREATE INDEX side_requests_by_session ON side_requests (session);
    CREATE TABLE notices (  -- Text for the model, until its next request makes it a message.
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        topic TEXT NOT NULL,
        text TEXT NOT NULL,
        UNIQUE (session, topic)
    ) STRICT;
    CREATE TABLE calls (
        position INTEGER PRIMARY KEY,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        id TEXT NOT NULL,
        parent TEXT,
        tool TEXT NOT NULL,
        key TEXT,
        holds_key INTEGER NOT NULL,  -- It ran a plain tool under its key, and later calls get its result.
        from_model INTEGER NOT NULL,
        preset TEXT NOT NULL,
        owner TEXT NOT NULL,
        started REAL NOT NULL,
        finished REAL,
        arguments TEXT NOT NULL,
        result TEXT,
        screened_by TEXT NOT NULL DEFAULT '',  -- The post-execute policies of the host that last wrote this row.
        traceback TEXT,
        UNIQUE (session, id)
    ) STRICT;
    CREATE INDEX open_calls ON calls (session) WHERE finished IS NULL;
    CREATE UNIQUE INDEX calls_by_key ON calls (session, key) WHERE holds_key;
    """
]

_COLUMNS = "session, id, parent, tool, key, holds_key, from_model, preset, owner, started, arguments, screened_by"
_VALUES = "?, ?, nullif(?, ''), ?, nullif(?, ''), ?, ?, ?, ?, ?, ?, ?"
_OPEN = f"INSERT INTO calls ({_COLUMNS}) VALUES ({_VALUES}) ON CONFLICT DO NOTHING"
_OPEN_AND_CLOSE = f"""
    INSERT INTO calls ({_COLUMNS}, finished, result, traceback) VALUES ({_VALUES}, ?, ?, nullif(?, ''))
    ON CONFLICT DO NOTHING
"""
# The last condition is the promise of one result: whoever comes second changes nothing.
_CLOSE = """
    UPDATE calls SET finished = ?, result = ?, traceback = nullif(?, ''), screened_by = ?
    WHERE session = ? AND id = ? AND finished IS NULL
"""


def _insert(db: sqlite3.Connection, sql: str, row: tuple[Any, ...]) -> int:
    try:
        return db.execute(sql, row).rowcount
    except sqlite3.IntegrityError:
        raise session_deleted() from None


class SessionLog:
    def __init__(self, store: Store, number: int, preset: str, screens: str) -> None:
        self._store = store
        self._number = number
        self._preset = preset
        self._screens = screens

    def _row(self, call: Call, holds_key: bool = False) -> tuple[Any, ...]:
        """It has no `None` or `bool`, which sqlite3 binds several times as slowly."""
        identity = (self._number, call.id, call.parent.id if call.parent else "", call.tool, call.key or "")
        origin = (int(holds_key), int(call.from_model), self._preset, self._store.owners.mine, call.entry.started)
        return *identity, *origin, call.entry.arguments, self._screens

    async def open_call(self, call: Call, change: Change[Any] | None = None, *, holds_key: bool = False) -> Any:
        """Log *call*. Returns the value of *change* or, without one, whether a row was added."""
        row, call.entry.logged = self._row(call, holds_key), True

        def insert(db: sqlite3.Connection) -> Any:
            added = _insert(db, _OPEN, row)
            return change(db) if change else added

        return await self._store.write(insert)

    async def close_call(self, call: Call, result: Result) -> bool:
        """Log the result of *call*, and the call itself if need be. False if it already had one."""
        ending = (time.time(), result.to_text(), call.entry.traceback or "")

        def update(db: sqlite3.Connection) -> bool:
            if not (
                db.execute(_CLOSE, (*ending, self._screens, self._number, call.id)).rowcount
                or _insert(db, _OPEN_AND_CLOSE, (*self._row(call), *ending))
            ):
                return False
            for change in call.entry.with_result:
                change(db)
            return True

        return await self._store.write(update)

    def _calls(self, condition: str, *parameters: object) -> list[sqlite3.Row]:
        return self._store.read(f"SELECT * FROM calls {condition} AND session = ?", *parameters, self._number)

    def call(self, call_id: str) -> sqlite3.Row | None:
        return next(iter(self._calls("WHERE id = ?", call_id)), None)

    def key_holder(self, key: str) -> sqlite3.Row | None:
        return next(iter(self._calls("WHERE holds_key AND key = ?", key)), None)

    def open_calls(self) -> list[sqlite3.Row]:
        sql = "SELECT id, parent, key, preset FROM calls INDEXED BY open_calls WHERE session = ? AND finished IS NULL"
        return self._store.read(sql, self._number)

    def result(self, call_id: str) -> Result | None:
        row = self.call(call_id)
        return Result.from_json(loads(row["result"])) if row and row["result"] else None

    def messages(self) -> list[sqlite3.Row]:
        return self._store.read("SELECT * FROM messages WHERE session = ? ORDER BY position", self._number)

    def add_message(self, kind: str, data: str, also: Change[Any] | None = None) -> None:
        """Append a message with the next commit."""
        if not isinstance(data, str):  # That commit could tell nobody.
            raise TypeError(f"a message's data is JSON text, not a {type(data).__name__}")
        row = (self._number, time.time(), kind, data)

        def insert(db: sqlite3.Connection) -> None:
            db.execute("INSERT INTO messages (session, at, kind, data) VALUES (?, ?, ?, ?)", row)
            if also:
                also(db)

        self._store.write_soon(insert)

    def add_side_request(self, usage: str) -> None:
        self._store.write_soon(lambda db: db.execute("INSERT INTO side_requests VALUES (?, ?)", (self._number, usage)))

    def notices(self) -> list[sqlite3.Row]:
        return self._store.read("SELECT topic, text FROM notices WHERE session = ? ORDER BY rowid", self._number)

    def add_notice(self, topic: str, text: str) -> Change[object]:
        """The change that tells the model *text* with its next request, in place of any notice on *topic*."""
        return lambda db: db.execute("INSERT OR REPLACE INTO notices VALUES (?, ?, ?)", (self._number, topic, text))

    def drop_notice(self, topic: str) -> Change[object]:
        """The change that withdraws the notice on *topic*."""
        return lambda db: db.execute("DELETE FROM notices WHERE session = ? AND topic = ?", (self._number, topic))
