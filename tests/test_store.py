import asyncio
import os
import sqlite3
import stat
import subprocess
import sys
import threading
from contextlib import closing

import pytest

import hostbus
from hostbus.store import Store
from hostbus_bus import handler
from kit import ask, bus_preset, code, plugin


def insert(value):
    return lambda db: db.execute("INSERT INTO t VALUES (?)", (value,)).lastrowid


@pytest.fixture
async def store(hostbus_home):
    async with hostbus.open_store(hostbus_home / "new") as opened:
        await opened.migrate("t", ["CREATE TABLE t (value UNIQUE)"])
        yield opened


def values(store):
    return [value for (value,) in store.read("SELECT value FROM t ORDER BY rowid")]


async def test_it_is_private_and_fsyncs(store):
    assert [stat.S_IMODE(path.stat().st_mode) for path in (store.path.parent, store.path)] == [0o700, 0o600]
    assert [store.read(f"PRAGMA {name}")[0][0] for name in ("journal_mode", "synchronous")] == ["wal", 2]


async def test_a_change_that_raises_spoils_no_other_in_its_commit(store):
    def half_done(db):
        insert("half")(db)
        insert("a")(db)

    results = await asyncio.gather(*map(store.write, [insert("a"), half_done, insert("b")]), return_exceptions=True)

    assert isinstance(results[1], sqlite3.IntegrityError)
    assert values(store) == ["a", "b"]


async def test_a_lock_held_elsewhere_stalls_neither_the_loop_nor_reads_and_keeps_order(store):
    with closing(sqlite3.connect(store.path, autocommit=True)) as other:
        other.execute("BEGIN IMMEDIATE")
        first = asyncio.create_task(store.write(insert("a")))
        await asyncio.sleep(0.02)
        store.write_soon(insert("b"))
        last = asyncio.create_task(store.write(insert("c")))
        await asyncio.sleep(0.02)
        first.cancel()
        assert values(store) == []
    await last

    assert values(store) == ["a", "b", "c"]


async def test_slow_commits_move_to_a_thread(store, monkeypatch):
    monkeypatch.setattr("hostbus.store._SLOW_SECONDS", 0)
    await store.write(insert("a"))

    assert await store.write(lambda db: threading.current_thread()) is not threading.main_thread()


async def test_the_log_is_rewound_when_checkpoints_fall_behind(store, monkeypatch):
    monkeypatch.setattr("hostbus.store._SLOW_SECONDS", 0)
    store.read("PRAGMA wal_autocheckpoint=0")
    for number in range(30):
        await store.write(insert(f"{number}" + "x" * 300_000))

    assert store.path.with_name("store.sqlite3-wal").stat().st_size < 6_000_000
    assert len(values(store)) == 30


async def test_migrations_run_once_each_and_all_or_nothing(store):
    scripts = ["CREATE TABLE t (value UNIQUE)", "ALTER TABLE t ADD COLUMN more DEFAULT 7"]
    await store.write(insert("a"))
    with pytest.raises(sqlite3.OperationalError):
        await store.migrate("t", [*scripts, "NOT SQL"])
    await store.migrate("t", scripts)
    await store.migrate("t", scripts)

    assert [tuple(row) for row in store.read("SELECT * FROM t")] == [("a", 7)]


def spoil(path, how):
    data = path.read_bytes()
    if how in ("newer host", "newer bus", "foreign"):
        with closing(sqlite3.connect(path, autocommit=True)) as db:
            db.execute(f"UPDATE formats SET version = 99 WHERE name = '{how.split()[-1]}'")
            db.execute(f"PRAGMA {'application_id' if how == 'foreign' else 'user_version'}=1")
    else:
        damaged = {"header": b"x" * 100 + data[100:], "cut": data[: len(data) // 2], "page": data[:-4096] + b"x" * 4096}
        path.write_bytes(damaged.get(how, b""))


@pytest.mark.parametrize("how", ["newer host", "newer bus", "foreign", "header", "cut", "page", "empty"])
def test_a_newer_or_damaged_store_is_refused_and_left_untouched(cli, how):
    cli.run("call", "mark", "x=1")
    spoil(path := cli.home / "store.sqlite3", how)
    before = path.read_bytes()

    for command in (["call", "mark", "x=2"], ["jobs"], ["doctor", "--preset", "trial"]):
        done = cli.run(*command)
        assert (done.returncode, "left untouched" in done.stdout + done.stderr) == (1, True)
        assert "Traceback" not in done.stderr
    assert (path.read_bytes(), cli.marks) == (before, ["1"])


def leave_no_room(store):
    """SQLite then fails as it does on a full disk."""
    store.read(f"PRAGMA max_page_count={store.read('PRAGMA page_count')[0][0]}")


@pytest.mark.parametrize("make", [handler, hostbus.tool])
async def test_on_a_full_disk_nothing_starts_and_no_result_passes_for_saved(open_session, make):
    runs = []

    async def big(padding: str = ""):
        runs.append(1)
        return "x" * 100_000

    session = await open_session(bus_preset(), plugins=[plugin(make(big))])
    leave_no_room(session.host.store)

    assert (code(await session.call("big", {"padding": "x" * 100_000})), runs) == ("STORE_UNAVAILABLE", [])
    lost = await session.call("big", key="k")
    assert (code(lost), "did run, but its result was not saved" in lost.error.message) == ("STORE_UNAVAILABLE", True)
    assert not (await session.call("big", key="k")).ok

    session.host.store.read("PRAGMA max_page_count=1000000")
    if make is handler:  # The result was held until there was room.
        for reader in (session, await open_session(bus_preset(), session=session.id)):
            assert (await ask(reader, "result", "k"))["result"] == "x" * 100_000
    assert runs == [1]


async def test_a_read_only_store_starts_nothing(open_session):
    runs = []
    session = await open_session(bus_preset(), plugins=[plugin(handler(name="h")(lambda: runs.append(1)))])
    session.host.store.read("PRAGMA query_only=ON")

    assert (code(await session.call("h")), runs) == ("STORE_UNAVAILABLE", [])


async def test_a_home_that_cannot_be_made_is_a_clear_error(tmp_path):
    (tmp_path / "file").touch()

    with pytest.raises(hostbus.StoreError, match="point HOSTBUS_HOME elsewhere"):
        Store(tmp_path / "file" / "home")


async def test_a_memory_store_leaves_nothing_behind(open_session, hostbus_home):
    session = await open_session(bus_preset() | {"store": "memory"})

    assert (await session.call("test", {"delayMs": 0, "fail": False}, key="k")).ok
    assert (await session.call("test", {"delayMs": 0, "fail": False}, key="k")).replayed
    assert os.listdir(hostbus_home) == ["preset-0.yaml"]  # noqa: PTH208


async def test_a_deleted_session_leaves_no_copy_in_pages_that_split(open_session, hostbus_home, run_hostbus):
    gone, kept = await open_session("xiaohe", session="gone"), await open_session("xiaohe", session="kept")
    for number in range(200):
        await gone.call("absent", {"text": f"private words {number}"})
        await kept.call("absent", {"text": "x" * (number * 37 % 900)})
    for session in (gone, kept):
        await session.host.close()

    run_hostbus("sessions", "delete", "gone")

    assert b"private words" not in (hostbus_home / "store.sqlite3").read_bytes()


async def test_freeing_space_waits_for_a_reader_that_holds_the_log(hostbus_home):
    async with hostbus.open_store(hostbus_home) as store:
        with closing(sqlite3.connect(store.path, autocommit=True)) as reader:
            reader.executescript("BEGIN; SELECT * FROM sessions")
            asyncio.get_running_loop().call_later(0.1, reader.execute, "COMMIT")
            await store.free_space()

            assert not (hostbus_home / "store.sqlite3-wal").stat().st_size


async def test_a_restored_backup_gets_its_write_ahead_log_again(hostbus_home, tmp_path):
    async with hostbus.open_store(hostbus_home) as store:
        store.read("VACUUM INTO ?", str(tmp_path / "store.sqlite3"))

    async with hostbus.open_store(tmp_path) as restored:
        assert restored.read("PRAGMA journal_mode")[0][0] == "wal"


def test_a_forked_child_starts_threads_of_its_own():
    program = """if True:
        import asyncio, os, hostbus
        asyncio.run(hostbus.in_thread(int))
        if child := os.fork():
            os._exit(os.waitpid(child, 0)[1] != 0)
        asyncio.run(asyncio.wait_for(hostbus.in_thread(int), 10))
    """
    assert subprocess.run([sys.executable, "-W", "ignore", "-c", program]).returncode == 0
