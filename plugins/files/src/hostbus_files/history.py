"""What a session has seen of each file, and how to undo what it changed. Both are in the store, for later processes."""

import os
import sqlite3
from pathlib import Path
from typing import BinaryIO
lazy from compression import zstd

import attrs
lazy import xxhash

from hostbus import Change, Session

from .diffs import common_ends
from .lines import BLOCK_BYTES
from .text import MAX_FILE_BYTES

MAX_UNDOS = 200
MAX_UNDO_BYTES = 32 << 20  # Of one session, compressed.
MAX_REPLACED_BYTES = 16 << 20  # Of one change, before compression.
MIGRATIONS = (
    """
    CREATE TABLE files_seen (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        path BLOB NOT NULL,
        version BLOB,
        PRIMARY KEY (session, path)
    ) STRICT, WITHOUT ROWID;
    CREATE TABLE files_undo (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        path BLOB NOT NULL,
        version BLOB NOT NULL,
        head INTEGER NOT NULL,
        tail INTEGER NOT NULL,
        middle BLOB
    ) STRICT;
    CREATE INDEX files_undo_by_session ON files_undo (session);
    """,
)


def version_of(content: bytes | None) -> bytes | None:
    return None if content is None else xxhash.xxh3_128_digest(content)


def version_of_file(file: BinaryIO) -> bytes:
    digest = xxhash.xxh3_128()
    if os.fstat(file.fileno()).st_size <= MAX_FILE_BYTES:  # A larger one cannot be edited.
        file.seek(0)
        while block := file.read(BLOCK_BYTES):
            digest.update(block)
    return digest.digest()


def noting(session: Session, path: Path, version: bytes | None) -> Change[object]:
    """The change which records that *session* knows this version."""
    row = (session.number, bytes(path), version)
    return lambda db: db.execute("INSERT OR REPLACE INTO files_seen VALUES (?, ?, ?)", row).rowcount


def last_seen(session: Session, path: Path) -> bytes | None:
    query = "SELECT version FROM files_seen WHERE session = ? AND path = ?"
    rows = session.host.store.read(query, session.number, bytes(path))
    return rows[0]["version"] if rows else None


@attrs.frozen
class Undo:
    """From the `version` that a change left, keep `head` and `tail` bytes, and put `middle` back between them."""

    version: bytes
    head: int = 0
    tail: int = 0
    middle: bytes | None = None  # Compressed. `None` if there was no file.

    @classmethod
    def of(cls, before: bytes | None, after: bytes, version: bytes) -> Undo | None:
        """`None` if too much was replaced to keep."""
        if before is None:
            return cls(version)
        head, tail = common_ends(before, after)
        if len(before) - head - tail > MAX_REPLACED_BYTES:
            return None
        return cls(version, head, tail, zstd.compress(before[head : len(before) - tail]))

    def restore(self, after: bytes) -> bytes | None:
        if self.middle is None:
            return None
        view = memoryview(after)
        return b"".join((view[: self.head], zstd.decompress(self.middle), view[len(after) - self.tail :]))


async def keep(session: Session, path: Path, undo: Undo) -> int:
    """Store *undo*, drop the oldest that no longer fit, and return its number."""

    def change(db: sqlite3.Connection) -> int:
        row = (session.number, bytes(path), *attrs.astuple(undo))
        number = db.execute("INSERT INTO files_undo VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid
        db.execute(
            """DELETE FROM files_undo WHERE number IN (
                SELECT number FROM (
                    SELECT number, count(*) OVER newest AS place, sum(size) OVER newest AS total
                    FROM (SELECT number, length(middle) AS size FROM files_undo WHERE session = ? LIMIT -1)
                    WINDOW newest AS (ORDER BY number DESC)
                ) WHERE place > ? OR total > ?)""",
            (session.number, MAX_UNDOS, MAX_UNDO_BYTES),
        )
        return number or 0

    return await session.host.store.write(change)


def forgetting(number: int | None) -> Change[object]:
    return lambda db: db.execute("DELETE FROM files_undo WHERE number = ?", (number,)).rowcount


def undo_numbers(session: Session, path: Path) -> dict[bytes, int]:
    """For each version that the session left, its latest undo. One whose change was never made fits no version."""
    query = "SELECT version, number FROM files_undo WHERE session = ? AND path = ? ORDER BY number"
    return {row["version"]: row["number"] for row in session.host.store.read(query, session.number, bytes(path))}


def undo_at(session: Session, number: int) -> Undo | None:
    rows = session.host.store.read("SELECT version, head, tail, middle FROM files_undo WHERE number = ?", number)
    return Undo(*rows[0]) if rows else None
