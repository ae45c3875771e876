"""The index. It catches up with the log when it is asked something, so logging a call costs nothing more."""

import asyncio
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

import attrs

from hostbus import Store

from .entries import TOOL_NAME, call_text, message_text
from .words import TOKENIZER, searchable

MIGRATIONS = [
    f"""
    CREATE TABLE history_entries (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        at REAL NOT NULL,
        kind TEXT NOT NULL,
        source INTEGER,  -- The position of its message or call.
        is_open INTEGER NOT NULL  -- A call whose result is not in the index yet.
    ) STRICT;
    CREATE INDEX history_in_order ON history_entries (session, at);
    CREATE INDEX history_open ON history_entries (source) WHERE is_open;
    CREATE TABLE history_summaries (
        entry INTEGER PRIMARY KEY REFERENCES history_entries ON DELETE CASCADE,
        first INTEGER NOT NULL UNIQUE,
        last INTEGER NOT NULL,
        text TEXT NOT NULL,
        screened_by TEXT NOT NULL
    ) STRICT;
    CREATE VIRTUAL TABLE history_words USING fts5(text, content='', contentless_delete=1, tokenize="{TOKENIZER}");
    CREATE TABLE history_progress (messages INTEGER NOT NULL, calls INTEGER NOT NULL) STRICT;
    INSERT INTO history_progress VALUES (0, 0);

    -- Triggers, because a session can be deleted by a process that has not loaded this plugin.
    CREATE TRIGGER history_forgets_entry AFTER DELETE ON history_entries BEGIN
        DELETE FROM history_words WHERE rowid = old.id;
    END;
    CREATE TRIGGER history_forgets_session AFTER DELETE ON sessions BEGIN
        -- Until the index is merged, a deleted row's words are only marked as gone.
        INSERT INTO history_words (history_words) VALUES ('optimize');
        -- The log uses its last positions again.
        UPDATE history_progress SET
            messages = min(messages, (SELECT coalesce(max(position), 0) FROM messages)),
            calls = min(calls, (SELECT coalesce(max(position), 0) FROM calls));
    END;
    """
]
_BATCH_CHARACTERS = 200_000
_PAUSE_SECONDS = 0.002
# A model's outputs repeat its calls' results, and the notes of a compaction repeat what is still in the log.
_KINDS = ("prompt", "reply", "notice")
_NEW = "SELECT * FROM {0} WHERE position > (SELECT {0} FROM history_progress) ORDER BY position"
_ENDED = """
    SELECT entry.id AS entry, calls.* FROM history_entries AS entry INDEXED BY history_open
    CROSS JOIN calls ON position = source WHERE is_open AND finished IS NOT NULL
"""
# Our own calls have no entries, so passing them is worth a commit only once there are many to look through.
_IS_BEHIND = f"""
    SELECT EXISTS ({_NEW.format("messages")}) OR EXISTS ({_ENDED})
        OR EXISTS (SELECT 1 FROM ({_NEW.format("calls")}) WHERE tool != '{TOOL_NAME}')
        OR (SELECT max(position) FROM calls) >= (SELECT calls + 50 FROM history_progress)
"""


async def catch_up(store: Store) -> None:
    """In short transactions, so that other work goes on and an interruption loses little."""
    await store.migrate("history", MIGRATIONS)
    await store.flush()
    if store.read(_IS_BEHIND)[0][0]:
        while await store.write(_index_some):
            await asyncio.sleep(_PAUSE_SECONDS)  # Another process needs a moment in which the lock is free.


@attrs.frozen
class NewEntry:
    session: int
    at: float
    kind: str
    text: str
    source: int | None = None
    is_open: bool = False


def _index_some(db: sqlite3.Connection) -> bool:
    """Whether there is more to do."""
    with erasing(db):
        rows, more = _batch(db.execute(_ENDED))
        db.executemany("UPDATE history_entries SET is_open = 0 WHERE id = ?", [(row["entry"],) for row in rows])
        texts = [(searchable(call_text(row)), row["entry"]) for row in rows]
        db.executemany("UPDATE history_words SET text = ? WHERE rowid = ?", texts)
        for table, entry_of in (("messages", _of_message), ("calls", _of_call)):
            if more:
                break
            rows, more = _batch(db.execute(_NEW.format(table)))
            if rows:
                add_entries(db, [entry for row in rows if (entry := entry_of(row))])
                db.execute(f"UPDATE history_progress SET {table} = ?", (rows[-1]["position"],))
    return more


def _batch(cursor: sqlite3.Cursor) -> tuple[list[sqlite3.Row], bool]:
    """The rows for one transaction, and whether there may be more."""
    rows, size = [], 0
    with closing(cursor):
        for row in cursor:
            rows.append(row)
            if (size := size + sum(len(cell) for cell in row if type(cell) is str)) > _BATCH_CHARACTERS:
                return rows, True
    return rows, False


def _of_message(row: sqlite3.Row) -> NewEntry | None:
    if row["kind"] not in _KINDS or not (text := message_text(row)):
        return None
    return NewEntry(row["session"], row["at"], row["kind"], text, row["position"])


def _of_call(row: sqlite3.Row) -> NewEntry | None:
    # A nested call's result is its parent's to pass on. Our own would make every search find the one before.
    if row["parent"] or row["tool"] == TOOL_NAME:
        return None
    return NewEntry(row["session"], row["started"], "call", call_text(row), row["position"], not row["result"])


def add_entries(db: sqlite3.Connection, entries: list[NewEntry]) -> list[int | None]:
    """Returns their ids. The words go in together, since another statement between them can make FTS5 flush."""
    rows = [(each.session, each.at, each.kind, each.source, int(each.is_open)) for each in entries]
    ids = [db.execute("INSERT INTO history_entries VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid for row in rows]
    words = zip(ids, (searchable(each.text) for each in entries), strict=True)
    db.executemany("INSERT INTO history_words (rowid, text) VALUES (?, ?)", words)
    return ids


@contextmanager
def erasing(db: sqlite3.Connection) -> Iterator[None]:
    """Overwrite what the index drops as it merges, or old copies of words would outlast their session in the file."""
    before = ("OFF", "ON", "FAST")[db.execute("PRAGMA secure_delete").fetchone()[0]]
    db.execute("PRAGMA secure_delete=ON")
    try:
        yield
        db.executescript("SAVEPOINT history; RELEASE history")  # FTS5 writes at a savepoint, or else at the commit.
    finally:
        db.execute(f"PRAGMA secure_delete={before}")
