"""Kill hosts at random moments, then check the promises against effects that were counted outside the store.

    uv run benchmarks/soak.py [--kills 1000] [--workers 4] [--seed 1] [--without-claim-check]

Workers share one store and race for the same keys and the same turns. The seed fixes their choices and the pauses
between kills; the scheduler decides the rest. POSIX only.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import random
import sqlite3
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

import attrs

import hostbus
from hostbus_bus import Context, Handler, handler, records
from hostbus_script import ScriptedModel, use

TOOLS = ("once", "resumable", "flow", "plain")
KEYS_PER_KILL = 6


def note(file: str, *fields: object) -> None:
    """One appended line, which no kill can undo."""
    with Path(file).open("a") as lines:
        lines.write(json.dumps(fields) + "\n")


async def once(name: str) -> str:
    note("effects", "start", name)
    await asyncio.sleep(random.random() * 0.02)
    return f"{name} by {os.getpid()}"  # A second run would give another result.


@handler(recovery_limit=None)
async def resumable(ctx: Context, name: str) -> str:
    await ctx.checkpoint("begun")
    return await once(name)


@resumable.recover
async def _(ctx: Context, name: str) -> str:
    return (
        f"{name} recovered by {os.getpid()}" if ctx.last_checkpoint else await resumable.work.start(ctx, {"name": name})
    )


@handler(idempotent=True, recovery_limit=None)
async def flow(ctx: Context, name: str) -> list[object]:
    return [(await ctx.call(tool, {"name": f"{name}/{tool}"})).value for tool in ("once", "plain", "resumable")]


class Work:
    @hostbus.hookimpl
    async def hostbus_job_start(self) -> None:
        await asyncio.sleep(random.random() * 0.03)  # Widens the gap between looking at a request and claiming it.

    @hostbus.hookimpl
    def hostbus_register_handlers(self) -> list[Handler]:
        return [handler(once), resumable, flow]

    @hostbus.hookimpl
    def hostbus_register_tools(self) -> list[hostbus.Tool]:
        return [hostbus.tool(name="plain")(once)]


def model_for(turn: str) -> ScriptedModel:
    return ScriptedModel(
        [*([use(tool, {"name": f"{turn}.{step}.{tool}"}) for tool in TOOLS] for step in (1, 2)), "done"]
    )


async def send_keys(host: hostbus.Host, choices: random.Random, epoch: int) -> None:
    session = await host.session("keys")
    while True:
        number = KEYS_PER_KILL * epoch + choices.randrange(-4 * KEYS_PER_KILL, 8 * KEYS_PER_KILL)
        result = await session.call(TOOLS[number % len(TOOLS)], {"name": f"k{number}"}, key=f"k{number}")
        note("acknowledged", f"k{number}", result.value or result.error.code)  # type: ignore[union-attr]


async def drive_turns(host: hostbus.Host, choices: random.Random, epoch: int) -> None:
    while True:
        session = await host.session(f"turn{epoch // 2 + choices.randrange(-2, 4)}")
        try:
            if not (await session.resume(model=model_for(session.id))).text:
                await session.run("go", model=model_for(session.id))
        except hostbus.HostbusError as error:
            if error.code not in ("SESSION_BUSY", "MODEL_FAILED"):  # Another worker has the turn, or has just had it.
                raise
        await asyncio.sleep(0.01)


def claim_blindly(db: sqlite3.Connection, record: records.Record, owner: str) -> records.Record:
    """Take a request as it looked a moment ago, without checking that nobody else has taken it since."""
    db.execute("UPDATE bus_requests SET owner = ? WHERE number = ?", (owner, record.number))
    return attrs.evolve(record, owner=owner)


def work(folder: str, seed: int, epoch: int, claim_check: bool) -> None:
    async def run() -> None:
        choices = random.Random(seed)
        async with hostbus.open_host("./soak.yaml", home=".", plugins=[Work()]) as host:
            await asyncio.gather(
                drive_turns(host, choices, epoch), *(send_keys(host, choices, epoch) for _ in range(4))
            )

    os.chdir(folder)
    if not claim_check:
        records.claim = claim_blindly
    asyncio.run(run())


async def finish() -> None:
    async with hostbus.open_host("./soak.yaml", home=".", plugins=[Work()]) as host:
        for (name,) in host.store.read("SELECT id FROM sessions"):
            await (await host.session(name)).resume(model=model_for(name))


def kill_workers(folder: str, options: argparse.Namespace) -> list[str]:
    choices, processes = random.Random(options.seed), multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["__main__", "hostbus.host", "hostbus_agent.loop", "hostbus_jobs"])

    def start(epoch: int) -> multiprocessing.process.BaseProcess:
        arguments = (folder, choices.getrandbits(32), epoch, not options.without_claim_check)
        worker = processes.Process(target=work, args=arguments, daemon=True)
        worker.start()
        return worker

    workers, faults = [start(0) for _ in range(options.workers)], []
    for epoch in range(options.kills):
        time.sleep(choices.uniform(0, 0.2))
        victim = workers.pop(choices.randrange(len(workers)))
        victim.kill()
        victim.join()
        if victim.exitcode != -9:
            faults.append(f"a worker ended by itself, with code {victim.exitcode}")
        workers.append(start(epoch))
    for worker in workers:
        worker.kill()
        worker.join()
    return faults


def check() -> list[str]:
    starts = Counter(json.loads(line)[1] for line in Path("effects").read_text().splitlines())
    faults = [f"{name} started {count} times" for name, count in starts.items() if count > 1]
    answers = defaultdict(set)
    acknowledged = Path("acknowledged").read_text().splitlines()
    for key, answer in map(json.loads, acknowledged):
        answers[key].add(json.dumps(answer))
    with closing(sqlite3.connect("store.sqlite3")) as db:
        faults += [text for (text,) in db.execute("PRAGMA integrity_check") if text != "ok"]
        faults += [f"a row of {row[0]} has no parent" for row in db.execute("PRAGMA foreign_key_check")]
        faults += [
            f"request {id} never ended" for (id,) in db.execute("SELECT id FROM bus_requests WHERE finished IS NULL")
        ]
        stored, results = defaultdict(set), Counter[str]()
        for call, key, arguments, text in db.execute("SELECT id, key, arguments, result FROM calls"):
            if text is None:
                faults.append(f"call {call} has no result")
                continue
            result = hostbus.Result.from_json(json.loads(text))
            results[result.error.code if result.error else "ok"] += 1
            stored[key].add(json.dumps(result.error.code if result.error else result.value))
            if (
                isinstance(result.value, str)
                and "recovered" not in result.value
                and json.loads(arguments)["name"] not in starts
            ):
                faults.append(f"call {call} succeeded without its effect")
        faults += [
            f"{key} was acknowledged as {seen}, and is stored as {stored[key]}"
            for key, seen in answers.items()
            if seen != stored[key] or len(seen) > 1
        ]
        wanted = "SELECT sum(json_array_length(data, '$.uses')) FROM messages WHERE kind = 'reply'"
        counts = [
            wanted,
            "SELECT count(*) FROM calls WHERE from_model",
            "SELECT count(*) FROM messages WHERE kind = 'output'",
        ]
        if len({db.execute(sql).fetchone()[0] or 0 for sql in counts}) > 1:
            faults.append("a model's call has other than one result")
        (recoveries,) = db.execute("SELECT sum(recoveries) FROM bus_requests").fetchone()
    faults += [
        f"{count} calls ended with {code}" for code, count in results.items() if code not in ("ok", "INTERRUPTED")
    ]
    print(f"{len(starts)} effects, {len(acknowledged)} answers, {recoveries} recoveries, results: {dict(results)}")
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--without-claim-check", action="store_true", help="break the bus, to see the soak fail")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "soak.yaml").write_text("plugins: {bus: {concurrency: 2}}")
        faults = kill_workers(folder, options)
        os.chdir(folder)
        asyncio.run(finish())
        faults += check()
    print(*faults[:20], f"{options.kills} kills, {len(faults)} faults", sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
