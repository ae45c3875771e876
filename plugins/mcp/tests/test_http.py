import asyncio
import json
import re
import stat

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

import hostbus
from clients.lines import COMMAND, OLD
from clients.web import TOKEN, served
from hostbus import ConfigError
from hostbus.testing import eventually
from hostbus_web import find_token, listen
from kit import Gates, plugin

ACCEPT = {"accept": "application/json, text/event-stream"}
GREETING = {"protocolVersion": OLD, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def rpc(method, params, number=1):
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


def web_client(**headers):
    return httpx2.AsyncClient(headers=ACCEPT | headers, trust_env=False, timeout=60)


async def test_the_command_serves_loopback_to_those_with_its_token(tmp_path, hostbus_home):
    arguments = ("--preset", "xiaohe", "--http", "0")
    process = await asyncio.create_subprocess_exec(*COMMAND, *arguments, cwd=tmp_path, stderr=asyncio.subprocess.PIPE)
    try:
        notice = (await process.stderr.readline()).decode()
        url, token = re.search(r"http://127\.0\.0\.1:\d+/mcp", notice)[0], (hostbus_home / "mcp-token").read_text()
        async with web_client() as web:
            for headers in ({}, {"authorization": "Bearer wrong"}, {"authorization": "Bearer é".encode()}):
                assert (await web.post(url, json=rpc("initialize", GREETING), headers=headers)).status_code == 401
        async with (
            web_client(authorization=f"Bearer {token}") as web,
            Client(streamable_http_client(url, http_client=web)) as client,
        ):
            assert (await client.call_tool("job_list", {})).structured_content["jobs"] == []
    finally:
        process.terminate()
        _, errors = await process.communicate()

    assert (process.returncode, b"Traceback" in errors, token in notice) == (143, False, False)
    assert stat.S_IMODE((hostbus_home / "mcp-token").stat().st_mode) == 0o600


async def test_a_result_is_not_delivered_to_a_client_that_has_gone(open_session):
    gates = Gates()
    session = await open_session({"plugins": {"bus": True, "mcp": True}}, plugins=[gates.plugin])
    call = {"name": "gated", "arguments": {"name": "a"}}
    async with served(session) as url, web_client(authorization=f"Bearer {TOKEN}") as web:
        greeting = await web.post(url, json=rpc("initialize", GREETING))
        web.headers["mcp-session-id"] = greeting.headers["mcp-session-id"]
        async with web.stream("POST", url, json=rpc("tools/call", call, 2)):
            await gates.entered("a")
        await eventually(lambda: not session.host.pipeline.in_flight)
        gates.open("a")
        again = await web.post(url, json=rpc("tools/call", call, 3))

    assert '"joined":true' in again.text
    assert gates.started == ["a"]


def test_the_token_lasts_and_may_be_replaced(tmp_path, monkeypatch):
    assert find_token(tmp_path, "mcp") == find_token(tmp_path, "mcp")
    (tmp_path / "mcp-token").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    assert find_token(tmp_path, "mcp")[0] == TOKEN
    monkeypatch.setenv("HOSTBUS_MCP_TOKEN", "")
    with pytest.raises(ConfigError, match="HOSTBUS_MCP_TOKEN"):
        find_token(tmp_path, "mcp")


def test_a_port_in_use_is_named():
    with listen("127.0.0.1", 0) as taken, pytest.raises(ConfigError, match="in use"):
        listen(*taken.getsockname())


async def test_arguments_within_the_limit_arrive_however_the_client_escapes_them(open_session):
    @hostbus.tool
    async def length(text: str) -> int:
        """Count characters."""
        return len(text)

    session = await open_session({"plugins": {}}, plugins=[plugin(register_tools=lambda: [length])])
    call = json.dumps(rpc("tools/call", {"name": "length", "arguments": {"text": "<" * 1_000_000}}, 2))
    async with served(session) as url, web_client(authorization=f"Bearer {TOKEN}") as web:
        greeting = await web.post(url, json=rpc("initialize", GREETING))
        web.headers.update({"mcp-session-id": greeting.headers["mcp-session-id"], "content-type": "application/json"})
        answer = await web.post(url, content=call.replace("<", r"\u003c"))  # As Go's encoder does.

    assert '"result":1000000' in answer.text
