"""The list of sessions in a store: finding, entering, driving and deleting them."""

import hashlib
import os
import shutil
import sqlite3
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

lazy import platformdirs

from .calls import iso_time
from .errors import ConfigError, HostbusError, StoreError, session_deleted
from .log import MIGRATIONS
from .owners import process_of
from .store import Store
from .strict_json import loads, well_formed

type Folder = str | os.PathLike[str]


def home_folder(home: Folder | None = None) -> Path:
    """Where the store and the user's presets are."""
    return Path(home or os.environ.get("HOSTBUS_HOME") or platformdirs.user_data_path("hostbus")).expanduser().resolve()


@asynccontextmanager
async def open_store(home: Path | None) -> AsyncIterator[Store]:
    """Open the store under *home*, or one in memory, with no preset or plugin. Looking at it starts nothing."""
    store = Store(home, {"host": len(MIGRATIONS)})
    try:
        await store.migrate("host", MIGRATIONS)
        yield store
    finally:
        await store.aclose()


def workspace_session_id(workspace: Path) -> str:
    return f"workspace-{hashlib.sha256(bytes(workspace)).hexdigest()[:12]}"


def find_session(store: Store, session_id: str) -> sqlite3.Row | None:
    return next(iter(store.read("SELECT * FROM sessions WHERE id = ?", well_formed(session_id))), None)


def require_session(store: Store, session_id: str) -> sqlite3.Row:
    if row := find_session(store, session_id):
        return row
    raise ConfigError(f"There is no session {session_id!r}. `hostbus sessions` lists them.")


def _has_open_work(db: sqlite3.Connection, number: int) -> bool:
    """Whether a call has no result yet, or a turn no answer."""
    if db.execute(
        "SELECT 1 FROM calls INDEXED BY open_calls WHERE session = ? AND finished IS NULL", (number,)
    ).fetchone():
        return True
    last = db.execute("SELECT kind, data FROM messages WHERE session = ? ORDER BY position DESC", (number,)).fetchone()
    return last is not None and (last["kind"] != "reply" or bool(loads(last["data"]).get("uses")))


def _live_owner(db: sqlite3.Connection, number: int) -> str | None:
    """A live owner that drives the session's turn or has a call open in it."""
    row = db.execute(
        """SELECT owner FROM (
               SELECT driver AS owner FROM sessions WHERE number = ?1
               UNION SELECT owner FROM calls INDEXED BY open_calls WHERE session = ?1 AND finished IS NULL
           ) WHERE is_alive(owner)""",
        (number,),
    ).fetchone()
    return row[0] if row else None


def session_summary(store: Store, row: sqlite3.Row) -> dict[str, Any]:
    def state(db: sqlite3.Connection) -> str:
        return (
            "running"
            if _live_owner(db, row["number"])
            else "interrupted"
            if _has_open_work(db, row["number"])
            else "idle"
        )

    about = {"id": row["id"], "state": store.look(state), "preset": row["preset"], "workspace": row["workspace"]}
    return about | {"created_at": iso_time(row["created"]), "models": loads(row["models"])}


def session_usage(store: Store, number: int) -> dict[str, int]:
    """The fields of `Usage`, summed over the session. It is empty if no model has replied."""
    sql = """SELECT key, sum(value) FROM (
                 SELECT data -> 'usage' AS usage FROM messages WHERE session = ?1 AND kind IN ('reply', 'summary')
                 UNION ALL SELECT usage FROM side_requests WHERE session = ?1
             ), json_each(usage) GROUP BY key"""
    return dict(map(tuple, store.read(sql, number)))


async def enter_session(store: Store, session_id: str, preset: str, workspace: Path) -> sqlite3.Row:
    """Create the session, or check that it may be used with *preset* and move it to *workspace*."""
    if not 0 < len(session_id) <= 128 or not session_id.isprintable():
        raise ConfigError(f"A session's name is 1 to 128 printable characters, unlike {session_id[:128]!r}.")
    folder = str(workspace)
    if well_formed(folder) != folder:
        raise ConfigError(f"The workspace's path {folder!r} is not valid Unicode. Rename the folder.")
    shared = session_id == workspace_session_id(workspace)

    def enter(db: sqlite3.Connection) -> sqlite3.Row:
        row: sqlite3.Row | None = db.execute("SELECT * FROM sessions WHERE id = ?", (session_id,)).fetchone()
        if row is None:
            sql = "INSERT INTO sessions (id, created, preset, workspace, shared) VALUES (?, ?, ?, ?, ?) RETURNING *"
            return db.execute(sql, (session_id, time.time(), preset, folder, shared)).fetchall()[0]  # type: ignore[no-any-return]
        number = row["number"]
        used = "SELECT 1 FROM calls WHERE session = ?1 UNION ALL SELECT 1 FROM messages WHERE session = ?1"
        if row["preset"] != preset and not row["shared"] and db.execute(used, (number,)).fetchone():
            raise ConfigError(
                f"The session {session_id} uses the preset {row['preset']}, and can change it only while it is blank. "
                f"Use that preset, or another session."
            )
        # Unfinished work was asked for in the old folder, and must not land in another.
        new_folder = row["workspace"] if row["shared"] or _has_open_work(db, number) else folder
        sql = "UPDATE sessions SET preset = ?, workspace = ? WHERE number = ? RETURNING *"
        return db.execute(sql, (preset, new_folder, number)).fetchall()[0]  # type: ignore[no-any-return]

    row = find_session(store, session_id)
    return row if row and (row["preset"], row["workspace"]) == (preset, folder) else await store.write(enter)


@asynccontextmanager
async def driving(store: Store, number: int, session_id: str) -> AsyncIterator[None]:
    """Be the one driver of the session's turn."""
    row = (store.owners.mine, number)
    claimed: list[object] = []

    def claim(db: sqlite3.Connection) -> None:
        claimed.clear()
        if not (found := db.execute("SELECT driver FROM sessions WHERE number = ?", (number,)).fetchone()):
            raise session_deleted()
        if store.owners.is_alive(driver := found[0]):
            message = f"The session {session_id} is being run by {process_of(driver)}. Wait for it, or stop it."
            raise HostbusError("SESSION_BUSY", message)
        claimed.append(db.execute("UPDATE sessions SET driver = ? WHERE number = ?", row))

    def release(db: sqlite3.Connection) -> None:
        if claimed:  # Known only here, since a caller that is cancelled never learns how its claim went.
            db.execute("UPDATE sessions SET driver = NULL WHERE driver = ? AND number = ?", row)

    try:
        await store.write(claim)
        yield
    except BaseException:
        store.write_soon(release)
        with suppress(StoreError):
            await store.flush()
        raise
    store.write_soon(release)
    await store.flush()  # The answer is on disk before anyone has it.


async def delete_session(store: Store, session_id: str) -> None:
    """Delete a session with its log, keys and files, unless a live process is working in it."""
    number = require_session(store, session_id)["number"]

    def delete(db: sqlite3.Connection) -> None:
        if owner := _live_owner(db, number):
            raise HostbusError("SESSION_BUSY", f"{session_id} is in use by {process_of(owner)}. Stop that first.")
        try:
            db.execute("DELETE FROM sessions WHERE number = ?", (number,))
        except sqlite3.IntegrityError as veto:  # A plugin's trigger protects work that has not ended.
            raise HostbusError("SESSION_BUSY", f"{session_id} cannot be deleted: {veto}") from None

    store.read("PRAGMA secure_delete=ON")
    await store.write(delete)
    for folder in list(store.path.parent.glob("sessions/[0-9]*")) if store.path else ():
        if not store.read("SELECT 1 FROM sessions WHERE number = ?", folder.name):  # A trigger may delete others too.
            shutil.rmtree(folder, ignore_errors=True)
