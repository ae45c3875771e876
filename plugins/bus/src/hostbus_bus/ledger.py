"""The operator's view of requests, for the command line and the console. Looking starts and delivers nothing."""

import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from sqlite3 import Row
from typing import Any

import attrs

from hostbus import ConfigError, HostbusError, Result, Session, Store, iso_time, require_session
from hostbus.strict_json import dumps, loads, well_formed

from . import answers, records
from .bus import Bus
from .records import Record

STATES = ("queued", "running", "succeeded", "failed", "cancelled", "unknown")
OUTCOMES = ("succeeded", "failed", "cancelled")
_LARGE_SESSION = 20_000
_NTH_OF_SESSION = "SELECT 1 FROM bus_requests WHERE session = ? LIMIT 1 OFFSET ?"
_ENDED_BADLY = "state IN ('failed', 'cancelled', 'unknown')"  # As the index has it.

type SessionOpener = Callable[[Row, str], AbstractAsyncContextManager[Session]]
"""Given a session's row and a preset, it opens that session on a host with that preset."""


@attrs.frozen
class Ledger:
    """Every request in a store, whichever process has it."""

    _store: Store

    @classmethod
    async def of(cls, store: Store) -> Ledger:
        await store.migrate("bus", records.MIGRATIONS)
        return cls(store)

    def newest(
        self,
        limit: int,
        *,
        state: str | None = None,
        session_id: str | None = None,
        handler: str | None = None,
        before: int | None = None,
    ) -> list[Record]:
        """Newest first. *before* is the `number` of the last record of the previous page."""
        session = session_id and require_session(self._store, session_id)["number"]
        source, conditions, of_session = "bus_requests", ["1"], "session = ?"
        if state in ("queued", "running"):
            source += " INDEXED BY bus_pending"
            conditions.append("NOT delivered")
        elif state and state != "succeeded":
            conditions.append(_ENDED_BADLY)
        elif session and self._store.read(_NTH_OF_SESSION, session, _LARGE_SESSION):
            of_session = "+session = ?"  # Walk from the newest: the index on its ids would have to be sorted whole.
        filters = {"state = ?": state, of_session: session, "handler = ?": handler, "number < ?": before}
        given = {condition: value for condition, value in filters.items() if value}
        return self._newest(f"{source} WHERE {' AND '.join([*conditions, *given])}", *given.values(), limit)

    def unresolved(self, limit: int) -> list[Record]:
        """The newest of those that ended `unknown`, and that nobody has resolved."""
        return self._newest(f"bus_requests WHERE {_ENDED_BADLY} AND state = 'unknown' AND resolution IS NULL", limit)

    def orphaned_sessions(self, limit: int) -> list[tuple[str, int]]:
        """The sessions with requests whose host has ended, and how many each has."""
        rows = self._store.read(
            """SELECT id, sum(requests) FROM sessions JOIN (
                   SELECT session, count(*) AS requests FROM bus_requests INDEXED BY bus_pending
                   WHERE NOT delivered AND finished IS NULL GROUP BY session, owner HAVING NOT is_alive(max(owner))
               ) ON session = number GROUP BY number ORDER BY number DESC LIMIT ?""",
            limit,
        )
        return [(session_id, count) for session_id, count in rows]

    def _newest(self, selection: str, *parameters: object) -> list[Record]:
        numbers = f"SELECT number FROM {selection} ORDER BY number DESC LIMIT ?"
        sql = f"SELECT * FROM bus_requests WHERE number IN ({numbers}) ORDER BY number DESC"
        return [records.from_row(row) for row in self._store.read(sql, *parameters)]

    def get(self, session: int, job_id: str) -> Record | None:
        return self._store.look(lambda db: records.find(db, session, job_id))

    def find(self, job_id: str, session_id: str | None) -> Record:
        """The one request with this id, or `ConfigError`."""
        sessions = require_session(self._store, session_id)["number"] if session_id else "SELECT number FROM sessions"
        sql = f"SELECT * FROM bus_requests WHERE session IN ({sessions}) AND id = ? LIMIT 10"
        found = [records.from_row(row) for row in self._store.read(sql, well_formed(job_id))]
        if not found:
            raise ConfigError(f"There is no job {job_id!r}. `hostbus jobs` lists them.")
        if len(found) > 1:
            names = ", ".join(self._session_row(record)["id"] for record in found)
            raise ConfigError(f"Several sessions have a job {job_id}: {names}. Choose one with --session.")
        return found[0]

    def _session_row(self, record: Record) -> Row:
        return self._store.read("SELECT * FROM sessions WHERE number = ?", record.session)[0]

    def _is_orphan(self, record: Record) -> bool:
        return not record.ended and not self._store.owners.is_alive(record.owner)

    def summary(self, record: Record) -> dict[str, Any]:
        times = {"created_at": record.created, "started_at": record.started, "finished_at": record.finished}
        return {
            "job_id": record.id,
            "session": self._session_row(record)["id"],
            "handler": record.handler,
            "state": record.state,
            "orphaned": self._is_orphan(record),
            "cancel_requested": record.cancel_requested,
            "progress": record.progress,
            "progress_text": record.progress_text,
            **{name: moment and iso_time(moment) for name, moment in times.items()},
            "seconds": record.started and round((record.finished or time.time()) - record.started, 3),
            "error": record.error,
            "resolution": loads(record.resolution or "null"),
        }

    def input(self, record: Record) -> Any:
        sql = "SELECT tool, arguments FROM calls WHERE session = ? AND id = ?"
        ((tool, arguments),) = self._store.read(sql, record.session, record.call_id)
        return loads(arguments) if tool == record.handler else loads(arguments)["payload"]["input"]

    def outcome(self, record: Record) -> Result | None:
        """As the post-execute policies in `record.screened_by` left it. `None` until the request has ended."""
        return answers.direct(record) if record.ended else None

    async def cancel(self, record: Record, open_session: SessionOpener) -> Record:
        """Ask a request to stop, and return it as it is then."""
        await self._store.write(lambda db: records.ask_to_cancel(db, record))
        record = self.get(*record.key) or record
        if self._is_orphan(record):  # Only its handler can stop what it left running.
            async with open_session(self._session_row(record), record.preset) as session:
                await Bus.of(session.host).cancel(session, record)
        return self.get(*record.key) or record

    async def resolve(self, record: Record, outcome: str, note: str) -> None:
        """Record what really happened to an unknown request."""
        if outcome not in OUTCOMES:
            raise ConfigError(f"An outcome is one of {', '.join(OUTCOMES)}.")
        if record.state != "unknown":
            advice = "" if record.ended else " If its host has died, run `hostbus resume` on its session first."
            raise HostbusError(
                "NOT_UNKNOWN", f"{record.id} is {record.state}, and only an unknown job is resolved.{advice}"
            )
        row = (well_formed(dumps({"outcome": outcome, "note": note, "at": iso_time(time.time())})), record.number)
        await self._store.write(
            lambda db: db.execute("UPDATE bus_requests SET resolution = ? WHERE number = ?", row).rowcount
        )
