"""The console's first page with 100,000 jobs stored, beside an empty store, and what open pages cost while idle."""

import asyncio
import os
import statistics
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import httpx2
from calls import fill, nothing, session_with
from measuring import Figures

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


async def medians(rounds: int, load: Callable[[str], Awaitable[str]], full: str, empty: str) -> list[float]:
    """In microseconds. The two take turns, so that a change in the machine's load reaches both."""

    async def timed(url: str, says: str) -> float:
        begun = time.perf_counter()
        text = await load(url.partition("?")[0])
        elapsed = time.perf_counter() - begun
        assert says in text
        return elapsed * 1e6

    samples = [(await timed(full, "Older"), await timed(empty, "No jobs yet")) for _ in range(rounds + 3)]
    return [statistics.median(column) for column in zip(*samples[3:], strict=True)]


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

        figures = dict(zip(("load", "load empty"), await medians(20, browse, full, empty), strict=True))
        await tab.goto("about:blank")
        figures |= zip(("get", "get empty"), await medians(100, fetch, full, empty), strict=True)
        for path in IDLE_PAGES:
            await (await stack.enter_async_context(browser_tab(full))).goto(path)
        await asyncio.sleep(2)
        before = cpu_seconds(pid)
        await asyncio.sleep(IDLE_SECONDS)
        return figures | {"idle": (cpu_seconds(pid) - before) / IDLE_SECONDS * 100}
