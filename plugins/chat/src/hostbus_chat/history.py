"""What was typed before. It is in the store, so deleting a session also deletes its lines."""

from prompt_toolkit.history import InMemoryHistory

from hostbus import Session

MAX_LINES = 1000
_MIGRATIONS = [
    """
    CREATE TABLE chat_history (
        position INTEGER PRIMARY KEY,
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
        text TEXT NOT NULL
    ) STRICT;
    CREATE INDEX chat_history_by_session ON chat_history (session);
    """
]


class StoredHistory(InMemoryHistory):
    """The lines of every chat in the session's workspace."""

    def __init__(self, session: Session, lines: list[str]) -> None:
        super().__init__(lines)
        self._session = session

    @classmethod
    async def open(cls, session: Session) -> StoredHistory:
        await session.host.store.migrate("chat", _MIGRATIONS)
        sql = """
            SELECT text FROM chat_history JOIN sessions ON number = session WHERE workspace = ?
            ORDER BY position DESC LIMIT ?
        """
        rows = session.host.store.read(sql, str(session.workspace), MAX_LINES)
        return cls(session, [text for (text,) in reversed(rows)])

    def store_string(self, string: str) -> None:
        super().store_string(string)
        row = (self._session.number, string)
        sql = "INSERT INTO chat_history (session, text) VALUES (?, ?)"
        self._session.host.store.write_soon(lambda db: db.execute(sql, row))
