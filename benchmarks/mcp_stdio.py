"""A durable handler call over MCP stdio, beside FastMCP and the bare SDK, whose calls are not durable."""

import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from measuring import SECONDS, Figures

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
@handler
async def echo(value: str) -> str:
    return value
@hookimpl
def hostbus_register_handlers():
    return [add, echo]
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
        self._requests.write(json.dumps(message | {"jsonrpc": "2.0"}).encode() + b"\n")
        self._requests.flush()

    def call(self, tool: str, arguments: dict[str, Any]) -> Any:
        self._send(
            {"id": next(self._numbers), "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
        )
        return json.loads(self._replies.readline())["result"]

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


def measure(*command: str) -> Figures:
    """A first server fills the caches and makes the store. The second is timed."""
    for seconds in (0.01, SECONDS):
        begun = time.perf_counter()
        with subprocess.Popen([sys.executable, *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            driver = Driver(server)
            driver.ask()
            driver.check()
            first = (time.perf_counter() - begun) * 1e6
            driver.rate(1, seconds / 5)
            figures = {"first": first, "one": 1e6 / driver.rate(1, seconds), "many": 1e6 / driver.rate(64, seconds)}
    return figures


async def ours() -> Figures:
    os.environ["PYTHONPATH"] = str(Path.cwd())
    return measure("-P", "-m", "hostbus", "mcp", "--preset", str(install_plugins(Path.cwd())))


async def fastmcp() -> Figures:
    return measure("-c", PEER.format(module="fastmcp", kind="FastMCP", quiet=', show_banner=False, log_level="ERROR"'))


async def sdk() -> Figures:
    return measure("-c", PEER.format(module="mcp.server", kind="MCPServer", quiet=""))
