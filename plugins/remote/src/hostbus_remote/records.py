"""The plugin's tables: a caller's bindings, and a worker's identity and refusals."""

import os
from sqlite3 import Connection

import attrs

from hostbus import Session, Store

from .messages import Address

MIGRATIONS = [
    """
    CREATE TABLE remote_bindings (
        call_id TEXT PRIMARY KEY,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        request_id TEXT NOT NULL,
        handler TEXT NOT NULL,
        worker TEXT,  -- NULL while no worker can have heard of the request.
        their_session TEXT NOT NULL,
        root TEXT
    ) WITHOUT ROWID;
    CREATE INDEX remote_bindings_by_session ON remote_bindings (session);
    CREATE INDEX remote_bindings_by_handler ON remote_bindings (handler);
    CREATE TABLE remote_identities (node TEXT PRIMARY KEY, id TEXT NOT NULL);
    CREATE TABLE remote_refusals (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        key TEXT NOT NULL,
        ending TEXT NOT NULL,
        PRIMARY KEY (session, key)
    ) WITHOUT ROWID;
    """
]


@attrs.frozen
class Binding:
    """The one worker that may run a request. It is on disk before that worker hears of the request."""

    call_id: str
    session: int
    request_id: str
    handler: str
    worker: str | None = None
    their_session: str = ""
    root: str | None = None

    @property
    def address(self) -> Address:
        return {"session": self.their_session, "key": self.call_id, "root": self.root}

    def save(self, db: Connection) -> None:
        db.execute("INSERT OR REPLACE INTO remote_bindings VALUES (?, ?, ?, ?, ?, ?, ?)", attrs.astuple(self))


def binding_of(session: Session, call_id: str) -> Binding | None:
    rows = session.host.store.read(
        "SELECT * FROM remote_bindings WHERE call_id = ? AND session = ?", call_id, session.number
    )
    return Binding(**rows[0]) if rows else None


def was_ever_remote(store: Store, handler: str) -> bool:
    return bool(store.read("SELECT 1 FROM remote_bindings WHERE handler = ? LIMIT 1", handler))


def identity(db: Connection, node: str) -> str:
    """The name of this store's worker for *node*."""
    db.execute("INSERT OR IGNORE INTO remote_identities VALUES (?, ?)", (node, os.urandom(6).hex()))
    return f"{node}/{db.execute('SELECT id FROM remote_identities WHERE node = ?', (node,)).fetchone()[0]}"
