"""Opening the SQLite file, and the versions of the tables in it."""

import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from .errors import StoreError

APPLICATION_ID = 0x48425553  # "HBUS"
BUSY_SECONDS = 30
_CHECKED_BYTES = 4 << 20  # Reading a larger store at every start would be felt. `hostbus doctor` reads it all.
_LOG_BYTES = 4_500_000  # A little more than the write-ahead log reaches between two checkpoints.
_OLDEST_SQLITE = (3, 38)  # For STRICT tables and the JSON operators.
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def primary_code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def patiently[T](attempt: Callable[[], T]) -> T:
    """Retry while another process has the lock. SQLite's own handler backs off so far that it can starve."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            return attempt()
        except sqlite3.OperationalError as error:
            if primary_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.001)


def rewind_log(db: sqlite3.Connection, path: Path) -> None:
    """Writers that never pause outrun SQLite's own checkpoints, so its log would grow and slow every commit."""
    with suppress(OSError, sqlite3.Error):
        if path.with_name(f"{path.name}-wal").stat().st_size > _LOG_BYTES:
            try:
                db.executescript("PRAGMA busy_timeout=20; PRAGMA wal_checkpoint(RESTART)")
            finally:
                db.execute("PRAGMA busy_timeout=0")


def is_damage(error: BaseException) -> bool:
    return primary_code(error) in _DAMAGE


def unusable(path: Path | None, error: BaseException) -> StoreError:
    if is_damage(error):
        return damaged(path, str(error))
    if primary_code(error) == sqlite3.SQLITE_BUSY:
        return StoreError(f"Another process has kept the store {path} locked for {BUSY_SECONDS} s. End it, or wait.")
    remedy = "Free some space, make it writable, or point HOSTBUS_HOME elsewhere."
    return StoreError(f"The store {path} cannot be written: {error}. {remedy}")


def damaged(path: Path | None, reason: str) -> StoreError:
    remedy = "Restore a backup, or move its folder aside to start afresh."
    return StoreError(f"The store {path} is damaged ({reason}), and was left untouched. {remedy}")


def leave_untouched(db: sqlite3.Connection) -> None:
    db.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, True)


def connect(path: Path | None) -> sqlite3.Connection:
    db = sqlite3.connect(path or ":memory:", timeout=0, autocommit=True, check_same_thread=False)
    db.row_factory = sqlite3.Row
    return db


def open_database(path: Path | None, versions: dict[str, int]) -> sqlite3.Connection:
    """Connect. A damaged or foreign file, or one with tables newer than *versions*, is refused before any write."""
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise StoreError(f"This Python has SQLite {sqlite3.sqlite_version}, and hostbus needs 3.38. Use a newer build.")
    db = connect(path)
    try:
        is_new = patiently(lambda: _check(db, path, versions))
        # fullfsync: on macOS a plain fsync stops at the drive's cache.
        db.executescript("PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; PRAGMA foreign_keys=ON")
        db.execute("PRAGMA secure_delete=FAST")  # Or a page that splits would keep copies of rows deleted later.
        if is_new:
            patiently(lambda: db.execute("PRAGMA auto_vacuum=INCREMENTAL"))
        patiently(lambda: db.executescript("PRAGMA journal_mode=WAL"))  # A backup by VACUUM INTO has lost it.
        db.execute(f"PRAGMA journal_size_limit={_LOG_BYTES}")
    except BaseException:
        leave_untouched(db)
        db.close()
        raise
    return db


def _check(db: sqlite3.Connection, path: Path | None, versions: dict[str, int]) -> bool:
    if not db.execute("SELECT 1 FROM sqlite_schema").fetchone():
        return True
    if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise StoreError(f"{path} is another program's database, and was left untouched. Point HOSTBUS_HOME elsewhere.")
    for name, known in versions.items():
        stored_version(db, name, known)
    if path and path.stat().st_size <= _CHECKED_BYTES:
        check_pages(db, path, "quick_check")
    return False


def check_pages(db: sqlite3.Connection, path: Path | None, pragma: str) -> None:
    if (verdict := db.execute(f"PRAGMA {pragma}(1)").fetchone()[0]) != "ok":
        raise damaged(path, " ".join(verdict.split()))


def stored_version(db: sqlite3.Connection, name: str, known: int) -> int:
    """How many migrations of *name* the store has had. More than *known* is refused."""
    if not db.execute("SELECT 1 FROM sqlite_schema WHERE name = 'formats'").fetchone():
        return 0
    row = db.execute("SELECT version FROM formats WHERE name = ?", (name,)).fetchone()
    version: int = row[0] if row else 0
    if version > known:
        raise StoreError(
            f"The store's {name} tables have format {version}, and this release knows only {known}. "
            "It was left untouched. Upgrade hostbus and its plugins, or point HOSTBUS_HOME elsewhere."
        )
    return version


def apply_migrations(db: sqlite3.Connection, name: str, scripts: Sequence[str]) -> None:
    """Run, inside the caller's transaction, those of *scripts* that the store has not had."""
    db.execute(f"PRAGMA application_id={APPLICATION_ID}")
    db.execute("CREATE TABLE IF NOT EXISTS formats (name TEXT PRIMARY KEY, version INTEGER NOT NULL) STRICT")
    for script in scripts[stored_version(db, name, len(scripts)) :]:
        db.executescript(script)
    db.execute("INSERT OR REPLACE INTO formats VALUES (?, ?)", (name, len(scripts)))
