"""The kernel's cases: a cell and a tool call from a cell, beside bare jupyter_client, and a snapshot of 1 GB."""

import os
import statistics
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from hosts import Offers
from jupyter_client.manager import AsyncKernelManager
from measuring import Figures, add

import hostbus

ROUNDS = 300
CALLS_IN_A_CELL = 100


async def evaluate(session: hostbus.Session, code: str) -> Any:
    result = await session.call("eval", {"code": code})
    assert result.ok, result
    assert "error" not in result.value, result
    return result.value


async def cells() -> Figures:
    """Ours has the sandbox, policy and fsync of the preset `code`. The three take turns, so they share any noise."""
    os.environ["IPYTHONDIR"] = str(Path("../ipython").resolve())
    manager = AsyncKernelManager(transport="ipc", ip=str(Path("../bare").resolve()))
    await manager.start_kernel()
    client = manager.client()
    client.start_channels()
    await client.wait_for_ready()
    async with hostbus.open_host("code", plugins=[Offers((hostbus.tool(add),))]) as host:
        session = await host.session("benchmark")

        async def bare_cell(number: int) -> None:
            messages: list[dict[str, Any]] = []
            await client.execute_interactive(f"{number} + 1", output_hook=messages.append)
            values = [each["content"]["data"] for each in messages if each["msg_type"] == "execute_result"]
            assert values == [{"text/plain": str(number + 1)}]

        async def cell(number: int) -> None:
            assert (await evaluate(session, f"{number} + 1"))["value"] == str(number + 1)

        async def tool_call(number: int) -> None:
            code = f"[await tool.add(a=n, b=1) for n in range({CALLS_IN_A_CELL})] == [*range(1, {CALLS_IN_A_CELL} + 1)]"
            assert (await evaluate(session, code))["value"] == "True"

        samples = defaultdict(list)
        for number in range(ROUNDS):
            for step in (bare_cell, cell, *([tool_call] if number % 20 == 0 else [])):
                begun = time.perf_counter()
                await step(number)
                samples[step.__name__].append(time.perf_counter() - begun)
    client.stop_channels()
    await manager.shutdown_kernel(now=True)
    figures = {name: statistics.median(times) * 1e6 for name, times in samples.items()}
    return figures | {"tool_call": figures["tool_call"] / CALLS_IN_A_CELL}


async def snapshot() -> Figures:
    """The exit of a host whose kernel has 1 GB in 100 variables, and the first cell of the next."""
    async with hostbus.open_host("code") as host:
        session = await host.session("benchmark")
        await evaluate(session, "x = 41\nfor n in range(100): globals()[f'part{n}'] = bytes([n]) * 10_000_000")
        begun = time.perf_counter()
    figures = {"save": (time.perf_counter() - begun) * 1e6}
    assert sum(path.stat().st_size for path in host.home.rglob("*")) < 130 << 20
    async with hostbus.open_host("code") as host:
        begun = time.perf_counter()
        first = await evaluate(await host.session("benchmark"), "x + 1")
        figures["load"] = (time.perf_counter() - begun) * 1e6
    assert first["value"] == "42"
    assert "too large" in first["note"]
    return figures
