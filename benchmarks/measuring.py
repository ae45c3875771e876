"""How each kind of work is timed, for hostbus and its peers alike. In every figure, less is better.

`python measuring.py MODULE:CASE` runs one case, and prints its figures as JSON.
"""

import asyncio
import gc
import importlib
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

type Figures = dict[str, float]
type Timer = Callable[[], Awaitable[float]]  # It does some work once, and returns the seconds that count.

SECONDS = 1
IN_FLIGHT = 64
WAITING = 10_000

executions: list[int] = []


def work(number: int) -> int:
    executions.append(number)
    return number + 1


async def median_microseconds(
    step: Callable[[int], Awaitable[object]], seconds: float = SECONDS, at_least: int = 100
) -> float:
    samples: list[float] = []
    stop = time.perf_counter() + seconds
    while len(samples) < at_least or time.perf_counter() < stop:
        begun = time.perf_counter()
        await step(len(samples))
        samples.append(time.perf_counter() - begun)
    return statistics.median(samples) * 1e6


def timing(step: Callable[[], Awaitable[object]]) -> Timer:
    async def timer() -> float:
        begun = time.perf_counter()
        await step()
        return time.perf_counter() - begun

    return timer


async def side_by_side(rounds: int, timers: dict[str, Timer], warm_up: int = 0) -> Figures:
    """Median microseconds. The timers take turns, so that a change in the machine's load reaches them all."""
    samples = [{name: await timer() for name, timer in timers.items()} for _ in range(warm_up + rounds)]
    return {name: statistics.median(each[name] for each in samples[warm_up:]) * 1e6 for name in timers}


async def time_requests(send: Callable[[str, int], Awaitable[int]]) -> Figures:
    """`send(key, number)` runs `work` under a key. Every result is checked, and so is one execution for each key."""
    numbers = itertools.count()

    async def checked(number: int) -> None:
        assert await send(f"key{number}", number) == number + 1

    async def keep_sending(stop: float) -> None:
        while time.perf_counter() < stop:
            await checked(next(numbers))

    await keep_sending(time.perf_counter() + 0.2)
    figures = {"one": await median_microseconds(lambda _: checked(next(numbers)))}
    finished = len(executions)
    figures["replay"] = await median_microseconds(lambda index: checked(index % finished), SECONDS / 3)
    begun = time.perf_counter()
    await asyncio.gather(*(keep_sending(begun + SECONDS) for _ in range(IN_FLIGHT)))
    figures["many"] = (time.perf_counter() - begun) / (len(executions) - finished) * 1e6
    assert sorted(executions) == list(range(next(numbers)))
    return figures


async def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


async def time_additions(call: Callable[[dict[str, int]], Awaitable[int]]) -> Figures:
    async def checked(number: int) -> None:
        assert await call({"a": number, "b": 1}) == number + 1

    await median_microseconds(checked, 0.2)
    return {"call": await median_microseconds(checked)}


async def time_turns(run: Callable[[int], Awaitable[list[int]]], repeats: dict[int, int]) -> Figures:
    """`run(n)` is an agent whose model asks for one addition in each of n turns. Each figure is that of one turn."""

    async def one_run(turns: int) -> float:
        begun = time.perf_counter()
        sums = await run(turns)
        elapsed = time.perf_counter() - begun
        assert sums == list(range(1, turns + 1))
        return elapsed / turns * 1e6

    await one_run(10)
    return {f"turn{n}": statistics.median([await one_run(n) for _ in range(count)]) for n, count in repeats.items()}


def resident_kib() -> int:
    gc.collect()
    return int(re.findall(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())[0])


async def measure_waiting(start: Callable[[int], Awaitable[object]]) -> Figures:
    """`start(number)` starts a request that calls `work` and then waits."""
    before = resident_kib()
    started = [await start(number) for number in range(WAITING)]
    while len(executions) < len(started):
        await asyncio.sleep(0.1)
    await asyncio.sleep(1)
    grown = resident_kib() - before
    cpu = time.process_time()
    await asyncio.sleep(3)
    return {"kib": grown / WAITING, "idle": (time.process_time() - cpu) / 3 * 100}


def time_command(*command: str, prints: str = "", repeats: int = 5) -> float:
    """The median microseconds of a fresh process."""
    samples = []
    for _ in range(repeats + 1):
        begun = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, check=True, stdin=subprocess.DEVNULL)
        samples.append(time.perf_counter() - begun)
        assert prints in done.stdout, done
    return statistics.median(samples[1:]) * 1e6


if __name__ == "__main__":
    module, _, case = sys.argv[1].partition(":")
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"HOSTBUS_HOME": f"{folder}/home", "FASTMCP_CHECK_FOR_UPDATES": "off"}
        os.environ |= {"FASTMCP_TELEMETRY_MODE": "off", "OPENAI_AGENTS_DISABLE_TRACING": "1"}
        Path(folder, "work").mkdir()
        os.chdir(Path(folder, "work"))
        figures = asyncio.new_event_loop().run_until_complete(getattr(importlib.import_module(module), case)())
    print(json.dumps(figures), flush=True)
    os._exit(0)  # Some peers leave threads, and work that waits for ever.
