"""A remote request beside a raw Temporal activity. Each has a worker process, and they take turns on one server."""

import asyncio
import itertools
import json
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from measuring import IN_FLIGHT, Figures, Timer, side_by_side
from temporalio import activity
from temporalio.client import Client
from temporalio.common import ActivityIDReusePolicy
from temporalio.worker import Worker

import hostbus

sys.path.append(str(Path(__file__).parents[1] / "plugins" / "remote" / "tests"))
from temporal_server import HOW_TO_INSTALL, Server, find_program

WARM_UP, ONE_AT_A_TIME, ROUNDS, PER_LANE = 20, 100, 3, 2
RAW_TIMEOUT = timedelta(seconds=10)  # A busy server can lose a task. Ours asks again too.
type Send = Callable[[str], Awaitable[object]]


@activity.defn
async def test(arguments: dict[str, Any]) -> dict[str, bool]:
    """What the handler `test` does with no delay."""
    return {"ok": not arguments["fail"]}


async def serve_raw() -> None:
    await Worker(await Client.connect(os.environ["TEMPORAL_ADDRESS"]), task_queue="raw", activities=[test]).run()


@contextmanager
def running(*arguments: str) -> Iterator[None]:
    environment = os.environ | {"HOSTBUS_HOME": str(Path("worker-home").resolve())}
    with subprocess.Popen([sys.executable, *arguments], env=environment) as process:
        try:
            yield
        finally:
            process.kill()


async def compare(senders: dict[str, Send]) -> Figures:
    keys = (f"key{number}" for number in itertools.count())

    async def time_each(send: Send, count: int, lanes: int) -> float:
        async def lane() -> None:
            for _ in range(count):
                assert await send(next(keys)) == {"ok": True}

        begun = time.perf_counter()
        await asyncio.gather(*(lane() for _ in range(lanes)))
        return (time.perf_counter() - begun) / (count * lanes)

    def timers(figure: str, count: int, lanes: int) -> dict[str, Timer]:
        return {prefix + figure: partial(time_each, send, count, lanes) for prefix, send in senders.items()}

    figures = await side_by_side(ONE_AT_A_TIME, timers("one", 1, 1), WARM_UP)
    return figures | await side_by_side(ROUNDS, timers("many", PER_LANE, IN_FLIGHT))


async def requests() -> Figures:
    """`one` is a lone request, and `many` the time for each with 64 in flight. The `raw_` ones are Temporal's."""
    assert find_program(), HOW_TO_INSTALL
    plugins = {"bus": True, "handler-test": True, "remote": {"routes": {"test": "far"}, "absent_seconds": 60}}
    Path("preset.yaml").write_text(json.dumps({"plugins": plugins}))
    arguments = {"delayMs": 0, "fail": False}
    with Server(Path.cwd()) as server:
        for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
            del os.environ[name]
        os.environ |= {"TEMPORAL_ADDRESS": server.address, "TEMPORAL_CONFIG_FILE": "absent.toml"}
        client = await Client.connect(server.address)
        with running(__file__), running("-m", "hostbus", "worker", "--node=far", "--root=.", "--preset=./preset.yaml"):
            async with hostbus.open_host("./preset.yaml") as host:
                session = await host.session("benchmark")

                async def ours(key: str) -> object:
                    return (await session.call("test", arguments, key=key)).value

                async def raw(key: str) -> object:
                    return await client.execute_activity(
                        test,
                        arguments,
                        id=key,
                        task_queue="raw",
                        start_to_close_timeout=RAW_TIMEOUT,
                        id_reuse_policy=ActivityIDReusePolicy.REJECT_DUPLICATE,
                    )

                figures = await compare({"": ours, "raw_": raw})
    async with hostbus.open_store(Path("worker-home").resolve()) as store:  # Each ran there, once.
        states = Counter(state for (state,) in store.read("SELECT state FROM bus_requests"))
    assert states == {"succeeded": WARM_UP + ONE_AT_A_TIME + ROUNDS * PER_LANE * IN_FLIGHT}, states
    return figures


if __name__ == "__main__":
    asyncio.run(serve_raw())
