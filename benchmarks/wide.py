"""Cases that look for work which grows faster than its input. Figures are microseconds, except those named kib."""

import asyncio
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from hosts import HOSTBUS, QUICK_CALL, fill, nothing, session_with
from mcp_stdio import Driver, install_plugins
from measuring import Figures, add, median_microseconds, resident_kib, time_command

import hostbus
from hostbus_bus import handler
from hostbus_script import ScriptedModel

SIZES = {"100B": 100, "10KiB": 10 << 10, "100KiB": 100 << 10, "1MiB": (1 << 20) - 100}


async def echo(value: object) -> object:
    return value


def echo_in_thread(value: object) -> object:
    return value


async def sizes() -> Figures:
    """A request that returns its argument, as one string and as a list of small objects."""
    figures = {}
    async with session_with(handler(echo), handler(echo_in_thread)) as session:

        async def timed(tool: str, value: object) -> float:
            async def call(_: int) -> None:
                assert (await session.call(tool, {"value": value})).value == value

            return await median_microseconds(call, 0.3, at_least=7)

        for name, size in SIZES.items():
            figures[f"text {name}"] = await timed("echo", "é" + "x" * size)
            figures[f"objects {name}"] = await timed(
                "echo", [{"id": n % 10, "name": "abcdef"} for n in range(size // 25)]
            )
        figures["def handler"] = await timed("echo_in_thread", "x" * 100)
    return figures


async def interfaces() -> Figures:
    """The same request, at each end of the range of sizes, from a cold command and over MCP."""
    os.environ["PYTHONPATH"] = str(Path.cwd())
    preset, figures = str(install_plugins(Path.cwd())), {}
    with subprocess.Popen(
        [HOSTBUS, "mcp", "--preset", preset], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as server:
        driver = Driver(server)
        for name in ("100B", "1MiB"):

            async def over_mcp(_: int, size: int = SIZES[name]) -> None:
                assert "xxx" in driver.call("echo", {"value": "x" * size})["structuredContent"]["result"]

            figures[f"MCP {name}"] = await median_microseconds(over_mcp, 0.3, at_least=7)
            Path("input").write_text(json.dumps({"value": "x" * SIZES[name]}))
            line = f"'{HOSTBUS}' call echo - --preset '{preset}' < input"
            figures[f"CLI {name}"] = time_command("sh", "-c", line, prints="x" * SIZES[name], repeats=3)
    return figures


async def tools() -> Figures:
    figures = {}
    for count in (1, 500):
        begun = time.perf_counter()
        async with session_with(*(handler(name=f"add{n}")(add) for n in range(count))) as session:
            figures[f"open {count}"] = (time.perf_counter() - begun) * 1e6

            async def call(number: int, count: int = count) -> None:
                assert (await session.call(f"add{number % count}", {"a": number, "b": 1})).value == number + 1

            figures[f"call {count}"] = await median_microseconds(call, 0.5)
    return figures


async def plugins() -> Figures:
    """A cold call, and help, with no other plugin installed and with 50."""
    os.environ["PYTHONPATH"] = str(site := Path("site").absolute())
    figures = {}
    for count in (0, 50):
        for n in range(count):
            (info := site / f"other{n}-1.dist-info").mkdir(parents=True)
            (info / "METADATA").write_text(f"Name: other{n}\nVersion: 1\n")
            (info / "entry_points.txt").write_text(f"[hostbus]\nother{n} = other{n}\n")
            (site / f"other{n}.py").write_text("raise SystemExit('it is off, so it must not be imported')")
        figures[f"call {count}"] = time_command(HOSTBUS, *QUICK_CALL, prints="true")
        figures[f"help {count}"] = time_command(HOSTBUS, "--help", prints="resume")
    return figures


async def processes() -> Figures:
    """Time for each request over all processes, and the slowest request, as they share one store."""
    figures = {}
    async with session_with():
        for count in (1, 8):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            children = [subprocess.Popen([sys.executable, __file__], **pipes) for _ in range(count)]
            for child in children:
                child.stdout.readline()  # It is ready.
            for child in children:
                child.stdin.close()
            reports = [json.load(child.stdout) for child in children]
            figures[f"request {count}"] = 2e6 / sum(done for done, _ in reports)
            figures[f"slowest {count}"] = max(slowest for _, slowest in reports) * 1e6
    return figures


async def _send_for_two_seconds() -> None:
    async with session_with(nothing) as session:
        print(flush=True)
        sys.stdin.read()
        start, done, slowest = time.time(), 0, 0.0
        while (begun := time.time()) < start + 2:
            assert (await session.call("nothing", {"number": done})).value == done
            done, slowest = done + 1, max(slowest, time.time() - begun)
    print(json.dumps([done, slowest]))


async def history() -> Figures:
    """One more turn, in a session whose model has made 10 calls and in one where it has made 10,000."""
    figures = {}
    async with session_with(hostbus.tool(add)) as first:
        for count in (10, 10_000):
            session = await first.host.session()
            calls = [[hostbus.ToolUse("", "add", json.dumps({"a": n, "b": 1}))] for n in range(count)]
            model = ScriptedModel([*calls, *["done"] * 1000])
            await session.run("go", model=model)

            async def turn(_: int, session: hostbus.Session = session, model: ScriptedModel = model) -> None:
                assert (await session.run("again", model=model)).text == "done"

            figures[f"turn {count}"] = await median_microseconds(turn, 0, at_least=5)
            figures[f"resume {count}"] = time_command(HOSTBUS, "resume", session.id, prints="done", repeats=3)
    return figures


async def million() -> Figures:
    """The operator's commands, and the host's memory, as one session grows to a million requests."""
    figures, stored = {}, 0
    async with session_with(nothing) as session:
        for name, count in (("10k", 10_000), ("1M", 1_000_000)):
            await fill(session, range(stored, stored := count))
            figures[f"kib {name}"] = resident_kib()
            for command in (
                ["resume", session.id],
                ["jobs"],
                ["jobs", "--state=unknown"],
                ["sessions"],
                list(QUICK_CALL),
            ):
                figures[f"{' '.join(command[:2])} {name}"] = time_command(HOSTBUS, *command, repeats=3)
            for label, command in (("jobs show", ["show", "key7-old"]), ("jobs --session", ["--session", session.id])):
                figures[f"{label} {name}"] = time_command(HOSTBUS, "jobs", *command, prints="succeeded", repeats=3)
    return figures


if __name__ == "__main__":
    asyncio.run(_send_for_two_seconds())
