"""Time a durable handler call over MCP stdio, beside FastMCP and the bare SDK, whose calls are not durable.

Run it as `python benchmarks/mcp_stdio.py --peers PYTHON`, where PYTHON is an interpreter that has `fastmcp`.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

SECONDS = 1.5
PEER = """
from {module} import {kind}
server = {kind}("peer")
@server.tool()
async def add(a: int, b: int) -> int:
    return a + b
server.run("stdio"{quiet})
"""
HANDLER = """
from hostbus import hookimpl
from hostbus_bus import handler
@handler
async def add(a: int, b: int) -> int:
    return a + b
@hookimpl
def hostbus_register_handlers():
    return [add]
"""
POLICY = """
from hostbus import hookimpl
@hookimpl
async def hostbus_pre_execute(call):
    return None
"""


def install_plugins(folder: Path) -> Path:
    """A preset with the handler and three policies, which are found as any installed plugin is."""
    sources = {"adder": HANDLER} | {f"policy{number}": POLICY for number in range(3)}
    for name, source in sources.items():
        (folder / f"{name}.py").write_text(source)
    metadata = folder / "timed-0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: timed\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text("[hostbus]\n" + "".join(f"{name} = {name}\n" for name in sources))
    (folder / "timed.yaml").write_text(json.dumps({"plugins": dict.fromkeys(["bus", "mcp", *sources], True)}))
    return folder / "timed.yaml"


class Driver:
    """Every call has new arguments, and every sum is checked."""

    def __init__(self, server: subprocess.Popen[bytes]) -> None:
        assert server.stdin
        assert server.stdout
        self._requests, self._replies = server.stdin, server.stdout
        self._numbers = itertools.count(1)
        about = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "timer", "version": "1"}}
        self._send({"id": 0, "method": "initialize", "params": about})
        self._replies.readline()
        self._send({"method": "notifications/initialized"})

    def _send(self, message: dict[str, Any]) -> None:
        os.write(self._requests.fileno(), json.dumps(message | {"jsonrpc": "2.0"}).encode() + b"\n")

    def ask(self) -> None:
        number = next(self._numbers)
        self._send(
            {"id": number, "method": "tools/call", "params": {"name": "add", "arguments": {"a": number, "b": 7}}}
        )

    def check(self) -> None:
        reply = json.loads(self._replies.readline())
        assert reply["result"]["structuredContent"] == {"result": reply["id"] + 7}, reply

    def rate(self, in_flight: int, seconds: float = SECONDS) -> float:
        begun, answered = time.perf_counter(), 0
        for _ in range(in_flight - 1):
            self.ask()
        while time.perf_counter() < begun + seconds:
            self.ask()
            self.check()
            answered += 1
        for _ in range(in_flight - 1):
            self.check()
        return (answered + in_flight - 1) / (time.perf_counter() - begun)


def measure(command: list[str], folder: Path) -> dict[str, float]:
    env = os.environ | {"PYTHONPATH": str(folder), "HOSTBUS_HOME": str(folder / "home")}
    begun = time.perf_counter()
    with subprocess.Popen(
        command, cwd=folder / "work", env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as server:
        driver = Driver(server)
        driver.ask()
        driver.check()
        first = (time.perf_counter() - begun) * 1e3
        driver.rate(1, 0.2)
        return {"first result, ms": first, "one at a time, /s": driver.rate(1), "64 in flight, /s": driver.rate(64)}


def sync_microseconds(folder: Path) -> float:
    """What the disk takes to make a small write durable. A lone call of ours does it twice, and no peer does."""
    samples = []
    with (folder / "synced").open("wb", buffering=0) as file:
        for _ in range(200):
            begun = time.perf_counter()
            file.write(bytes(4096))
            os.fsync(file.fileno())
            samples.append(time.perf_counter() - begun)
    return statistics.mean(samples) * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, metavar="PYTHON", type=os.path.abspath)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    quiet = ', show_banner=False, log_level="ERROR"'
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "work").mkdir()
        commands = {
            "hostbus": [sys.executable, "-P", "-m", "hostbus", "mcp", "--preset", str(install_plugins(folder))],
            "FastMCP": [options.peers, "-c", PEER.format(module="fastmcp", kind="FastMCP", quiet=quiet)],
            "SDK": [options.peers, "-c", PEER.format(module="mcp.server", kind="MCPServer", quiet="")],
        }
        rounds = [
            {server: measure(command, folder) for server, command in commands.items()}
            for _ in range(options.rounds + 1)
        ]
        print(f"{'one fsync, µs':20}{sync_microseconds(folder):.0f}")
    del rounds[0]  # It filled caches, and made the store.
    for figure in rounds[0]["hostbus"]:
        medians = (f"{server} {statistics.median(each[server][figure] for each in rounds):.0f}" for server in commands)
        ratios = (
            f"{statistics.median(each['hostbus'][figure] / each[peer][figure] for each in rounds):.2f}x {peer}"
            for peer in ("FastMCP", "SDK")
        )
        print(f"{figure:20}{', '.join(medians)}: {', '.join(ratios)}")
    print("Targets: one at a time at least 1x FastMCP; the first result within 1.3x SDK.")


if __name__ == "__main__":
    main()
