"""Every route leads through the same policies. A route yields `send(tool)`, which gives all the text that came back."""

import asyncio
import html
import json
import os
import re
import runpy
import sqlite3
import sys
from contextlib import asynccontextmanager, closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import acp
import httpx2
import pytest
from acp.schema import TextContentBlock

from clients.lines import LineClient
from door.door_vault import SECRET
from hostbus.testing import require_program
from kit import request

TESTS = Path(__file__).parent
HOSTBUS = [sys.executable, "-P", "-m", "hostbus"]
POLICIES = {"policy": {"deny": ["launch"]}, "redaction": True}


def preset(**plugins):
    return json.dumps({"extends": "assistant", "plugins": {"vault": True, **plugins}})


def printed(cli, *arguments):
    done = cli.run(*arguments)
    return done.stdout + done.stderr


def calling(cli, tool, arguments):
    return printed(cli, "call", tool, json.dumps(arguments))


@asynccontextmanager
async def model(cli, _):
    async def send(tool):
        return printed(cli, "run", "Go", "--model", f"parrot:{tool}")

    yield send


@asynccontextmanager
async def bus_message(cli, _):
    async def send(tool):
        return calling(cli, "execution_bus", request(tool, tool))

    yield send


@asynccontextmanager
async def nested_call(cli, _):
    async def send(tool):
        return calling(cli, "relay", {"tool": tool}) + (cli.workspace / "relayed.txt").read_text()

    yield send


@asynccontextmanager
async def kernel(cli, _):
    require_program("bwrap")
    cli.write_preset(preset(kernel=True, **POLICIES))

    async def send(tool):
        return calling(cli, "eval", {"code": f"await tool.{tool}()"})

    yield send


@asynccontextmanager
async def mcp(cli, _):
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE, "limit": 1 << 20}
    server = await asyncio.create_subprocess_exec(
        *HOSTBUS, "mcp", "--preset", "trial", cwd=cli.workspace, env=cli.env, **pipes
    )
    client = LineClient(server.stdout, server.stdin)

    async def send(tool):
        return json.dumps([await client.call(tool), client.heard])

    try:
        await client.greet()
        yield send
    finally:
        server.stdin.close()
        await server.wait()
        await client.reading


@asynccontextmanager
async def acp_editor(cli, _):
    class Editor(list):
        async def session_update(self, session_id, update, **_):
            self.append(update)

    async def send(tool):
        editor, command = Editor(), [*HOSTBUS, "acp", "--preset", "trial", "--model", f"parrot:{tool}"]
        options = {"env": cli.env, "transport_kwargs": {"shutdown_timeout": 30}}
        async with acp.spawn_agent_process(editor, *command, **options) as (agent, _):
            await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
            place = {"cwd": str(cli.workspace), "mcp_servers": []}
            session_id = (await agent.new_session(**place)).session_id
            await agent.prompt(session_id=session_id, prompt=[TextContentBlock(text="Go")])
            await agent.load_session(session_id=session_id, **place)
        return repr(editor)

    yield send


@asynccontextmanager
async def subagent(cli, _):
    async def send(tool):
        return calling(cli, "agent", {"message": "Go", "model": f"parrot:{tool}"})

    yield send


@asynccontextmanager
async def workflow(cli, _):
    async def send(tool):
        (cli.workspace / "w.yaml").write_text(f"steps: {{only: {{call: {tool}}}}}")
        said = printed(cli, "workflows", "run", "w.yaml", "--key", tool, "--preset", "trial")
        return said + printed(cli, "workflows", "show", tool, "--json")

    yield send


@asynccontextmanager
async def schedule(cli, _):
    async def send(tool):
        cli.write_preset(preset())  # The policy that counts is that of the firing.
        assert cli.json("schedule", "add", "0 0 29 2 *", tool, "--name", tool, "--preset", "trial")["ok"]
        cli.write_preset(preset(**POLICIES))
        with closing(sqlite3.connect(cli.home / "store.sqlite3")) as db, db:
            db.execute("UPDATE schedules SET next_due = unixepoch() - 1 WHERE name = ?", (tool,))
        return printed(cli, "serve", "--once", "--json")

    yield send


@pytest.fixture(scope="module")
def temporal(tmp_path_factory):
    parts = runpy.run_path(str(TESTS.parent / "plugins/remote/tests/temporal_server.py"))
    if not (find_spec("temporalio") and parts["find_program"]()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(parts["HOW_TO_INSTALL"])
    with parts["Server"](tmp_path_factory.mktemp("temporal")) as server:
        yield server.address


@asynccontextmanager
async def worker(cli, fixture, *, at_caller, at_worker):
    home, node = fixture("tmp_path_factory").mktemp("worker"), "guarded" if at_worker else "open"
    cli.env = {name: value for name, value in cli.env.items() if not name.startswith("TEMPORAL_")}
    cli.env |= {"TEMPORAL_ADDRESS": fixture("temporal"), "TEMPORAL_CONFIG_FILE": str(home / "absent.toml")}
    cli.write_preset(preset(remote={"routes": dict.fromkeys(["launch", "reveal", "blurt"], node)}, **at_caller))
    (home / "p.yaml").write_text(preset(**at_worker))
    options = ["--node", node, "--root", cli.workspace, "--preset", home / "p.yaml"]
    serving = cli.start("worker", *options, env={"HOSTBUS_HOME": str(home)})
    assert any("serves" in line for line in serving.stderr)

    async def send(tool):
        said = calling(cli, tool, {})
        assert tool != "blurt" or f"On the node {node}" in said
        return said

    yield send


@asynccontextmanager
async def web(cli, _):
    console = cli.start("web", "--port", 0, "--preset", "trial", "--json")
    url = httpx2.URL(json.loads(console.stdout.readline())["value"]["url"])
    options = {"headers": {"Authorization": f"Bearer {url.params['token']}"}, "timeout": 60, "trust_env": False}

    async def send(tool):
        """Start the call, and read every page that links lead to."""
        said = (await http.post("/jobs/start", data={"preset": "trial", "tool": tool})).text
        while cli.rows("SELECT 1 FROM calls WHERE finished IS NULL"):
            await asyncio.sleep(0.01)
        paths = ["/jobs", "/sessions"]
        for path in paths:
            page = await http.get(path)
            assert page.status_code == 200, path
            said += page.text
            links = re.findall(r'<a [^>]*href="(/(?:jobs|sessions)[^"#]*)', page.text)
            paths += {*map(html.unescape, links)} - {*paths}
        return said

    async with httpx2.AsyncClient(base_url=url.copy_with(query=None), **options) as http:
        yield send


ROUTES = {
    "model": model,
    "bus message": bus_message,
    "nested call": nested_call,
    "kernel": kernel,
    "MCP": mcp,
    "ACP": acp_editor,
    "subagent": subagent,
    "workflow": workflow,
    "schedule": schedule,
    "worker, with the caller's policy": partial(worker, at_caller=POLICIES, at_worker={}),
    "worker, with its own policy": partial(worker, at_caller={}, at_worker=POLICIES),
    "web": web,
}


@pytest.mark.parametrize("route", ROUTES)
async def test_a_denied_call_never_runs_and_a_secret_never_comes_back(route, cli, request):
    cli.env["PYTHONPATH"] = str(TESTS / "door")
    cli.write_preset(preset(**POLICIES))

    async with ROUTES[route](cli, request.getfixturevalue) as send:
        denied, value, error = [await send(tool) for tool in ("launch", "reveal", "blurt")]

    assert cli.marks == ["reveal", "blurt"], (denied, value, error)
    assert SECRET not in denied + value + error
    assert "the rule `launch` denies" in denied
    assert "value REDACTED" in value
    assert "error REDACTED" in error
    assert [path for path in cli.home.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()] == []
