"""hostbus's cases for calls and turns."""

import asyncio
import json
import os
import sqlite3
import sys
import time
from pathlib import Path

from hosts import HOSTBUS, QUICK_CALL, Rule, fill, nothing, session_with
from measuring import (
    WAITING,
    Figures,
    add,
    measure_waiting,
    median_microseconds,
    time_additions,
    time_command,
    time_requests,
    time_turns,
    work,
)
lazy import openai

import hostbus
from hostbus import database
from hostbus_bus import handler
from hostbus_script import ScriptedModel, use


class ThreadedRule:
    @hostbus.hookimpl
    def hostbus_pre_execute(self, call: hostbus.Call) -> hostbus.Deny | None:
        return hostbus.Deny("no") if call.tool == "forbidden" else None


@handler
async def increment(number: int) -> int:
    return work(number)


async def requests(stored: int = 0, rule: type = Rule) -> Figures:
    async with session_with(increment, nothing, rule=rule) as session:
        await fill(session, range(stored))

        async def send(key: str, number: int) -> int:
            return (await session.call("increment", {"number": number}, key=key)).value

        return await time_requests(send)


async def requests_in_full_store() -> Figures:
    return await requests(100_000)


async def requests_with_def_policies() -> Figures:
    return await requests(rule=ThreadedRule)


async def sqlite_floor() -> Figures:
    """Two bare commits of one row."""
    db = sqlite3.connect("floor.sqlite3", autocommit=True)
    db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE t (value)")

    async def two_commits(number: int) -> None:
        row = db.execute("INSERT INTO t VALUES (0)").lastrowid
        db.execute("UPDATE t SET value = 1 WHERE rowid = ?", (row,))

    return {"one": await median_microseconds(two_commits)}


async def slow_disk() -> Figures:
    """Each commit takes 10 ms more. The figure is the 99th percentile of how late the loop runs a 1 ms timer."""
    connect, delays = database.connect, []

    def slow_connect(path: Path | None) -> sqlite3.Connection:
        db = connect(path)
        db.set_trace_callback(lambda statement: time.sleep(0.01) if statement == "COMMIT" else None)
        return db

    async def watch() -> None:
        while True:
            begun = time.perf_counter()
            await asyncio.sleep(0.001)
            delays.append(time.perf_counter() - begun - 0.001)

    database.connect = slow_connect
    async with session_with(increment) as session:
        watcher = asyncio.create_task(watch())
        for number in range(100):
            assert (await session.call("increment", {"number": number})).value == number + 1
        watcher.cancel()
    return {"stall": sorted(delays)[len(delays) * 99 // 100] * 1e6, "commit": 10_000}


async def waiting(with_callers: bool = False) -> Figures:
    """As with DBOS, each request is started and its id kept."""

    @handler
    async def wait(number: int) -> None:
        work(number)
        await asyncio.Future()

    async with session_with(wait, plugins={"bus": {"concurrency": WAITING}}) as session:

        async def start(number: int) -> object:
            if not with_callers:
                return (await session.call("wait", {"number": number}, wait=0)).job_id
            caller = asyncio.create_task(session.call("wait", {"number": number}))
            await asyncio.sleep(0)
            return caller

        return await measure_waiting(start)


async def waiting_with_callers() -> Figures:
    return await waiting(with_callers=True)


async def plain_call() -> Figures:
    async with session_with(hostbus.tool(add), store="memory") as session:

        async def call(arguments: dict[str, int]) -> int:
            return (await session.call("add", arguments)).value

        return await time_additions(call)


async def turns() -> Figures:
    async with session_with(hostbus.tool(add)) as first:

        async def run(count: int) -> list[int]:
            model = ScriptedModel([*([use("add", {"a": n, "b": 1})] for n in range(count)), "done"])
            await (await first.host.session()).run("go", model=model)
            return [int(each.text) for each in model.requests[-1].messages if isinstance(each, hostbus.ToolOutput)]

        return await time_turns(run, {10: 30, 1000: 3})


async def http_steps() -> Figures:
    """100 steps against a loopback model, beside the SDK's raw POST of the same bodies."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from loopback import Loopback, Raw, Use, chat_events, outputs

    steps = 100
    replies = [Raw(chat_events([Use("add", {"a": n, "b": 1})], n)) for n in range(steps)] + [Raw(chat_events(["done"]))]
    bodies: list[bytes] = []

    class Canned(Loopback):  # It does no work of its own, which would flatter the ratio.
        def respond(self, path: str, headers: object, content: bytes) -> Raw:
            bodies.append(content)
            return replies[(len(bodies) - 1) % len(replies)]

    with Canned() as server:
        os.environ |= server.env
        async with session_with(hostbus.tool(add)) as first, openai.AsyncOpenAI() as client:
            for _ in ("warm-up", "timed"):
                session, begun = await first.host.session(), time.perf_counter()
                assert (await session.run("go", model="openai:any")).text == "done"
                ours = time.perf_counter() - begun
                sent, begun = [json.loads(body) for body in bodies[-len(replies) :]], time.perf_counter()
                for body in sent:
                    assert "[DONE]" in await client.post("/chat/completions", body=body, cast_to=str)
                floor = time.perf_counter() - begun
    assert outputs(sent[-1]) == [str(n + 1) for n in range(steps)]
    return {"step": ours / len(replies) * 1e6, "post": floor / len(replies) * 1e6}


async def cold_call() -> Figures:
    return {"cold": time_command(HOSTBUS, *QUICK_CALL, prints="true")}
