"""The console's first page with 100,000 jobs stored, beside an empty store, and what open pages cost while idle."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import httpx2
from hosts import fill, nothing, session_with
from measuring import Figures, Timer, side_by_side, timing

from hostbus_web.testing import browser_tab

STORED = 100_000
IDLE_SECONDS = 20
IDLE_PAGES = ("/jobs", "/sessions", "/sessions?id=benchmark&tab=calls")


@asynccontextmanager
async def console(home: str) -> AsyncIterator[tuple[int, str]]:
    """The process id and the address of a real `hostbus web`."""
    command = (sys.executable, "-m", "hostbus", "web", "--port", "0")
    environment = os.environ | {"HOSTBUS_HOME": home}
    process = await asyncio.create_subprocess_exec(*command, env=environment, stdout=asyncio.subprocess.PIPE)
    try:
        assert process.stdout
        yield process.pid, (await process.stdout.readline()).decode().strip()
    finally:
        process.terminate()
        await process.wait()


async def compare(name: str, rounds: int, load: Callable[[str], Awaitable[str]], full: str, empty: str) -> Figures:
    def timer(url: str, says: str) -> Timer:
        async def step() -> None:
            assert says in await load(url.partition("?")[0])

        return timing(step)

    timers = {name: timer(full, "Older"), f"{name} empty": timer(empty, "No jobs yet")}
    return await side_by_side(rounds, timers, warm_up=3)


def cpu_seconds(pid: int) -> float:
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


async def pages() -> Figures:
    """It needs Playwright, and chromium on the PATH."""
    async with session_with(nothing) as session:
        await fill(session, range(STORED))
    async with AsyncExitStack() as stack:
        pid, full = await stack.enter_async_context(console(os.environ["HOSTBUS_HOME"]))
        _, empty = await stack.enter_async_context(console(os.environ["HOSTBUS_HOME"] + "-empty"))
        http = await stack.enter_async_context(httpx2.AsyncClient(follow_redirects=True, trust_env=False))
        tab = await stack.enter_async_context(browser_tab(full))
        for url in (full, empty):
            await http.get(url)
            await tab.goto(url)

        async def fetch(url: str) -> str:
            return (await http.get(url)).text

        async def browse(url: str) -> str:
            await tab.goto(url)
            return await tab.inner_text("main")

        figures = await compare("load", 20, browse, full, empty)
        await tab.goto("about:blank")
        figures |= await compare("get", 100, fetch, full, empty)
        for path in IDLE_PAGES:
            await (await stack.enter_async_context(browser_tab(full))).goto(path)
        await asyncio.sleep(2)
        before = cpu_seconds(pid)
        await asyncio.sleep(IDLE_SECONDS)
        return figures | {"idle": (cpu_seconds(pid) - before) / IDLE_SECONDS * 100}
