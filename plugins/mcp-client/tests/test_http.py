import asyncio
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from hostbus.testing import eventually
from kit import code


class Web:
    def __init__(self, flavour, folder):
        self.flavour, self.folder, self.port = flavour, folder, 0

    def start(self):
        with socket.create_server(("127.0.0.1", self.port)) as listener:
            self.port, descriptor = listener.getsockname()[1], listener.fileno()
            command = [sys.executable, Path(__file__).with_name("http_server.py"), str(descriptor), self.flavour]
            self.process = subprocess.Popen(command, cwd=self.folder, pass_fds=[descriptor])

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(params=["modern", "handshake", "sse"])
def web(request, tmp_path):
    server = Web(request.param, tmp_path)
    server.start()
    yield server
    server.kill()


async def test_a_web_server_is_used_lost_and_found_again(web, with_servers, marks, monkeypatch, capsys):
    monkeypatch.setenv("TOKEN", "sesame")
    address = {"url": f"http://127.0.0.1:{web.port}/mcp", "type": "sse" if web.flavour == "sse" else "http"}
    session = await with_servers({"web": address | {"headers": {"Authorization": "Bearer ${TOKEN}"}}, "anon": address})

    async def repeat(times):
        return await session.call("mcp__web__repeat", {"text": "ab", "times": times})

    assert "anon is left out with its tools: it answered HTTP 401" in capsys.readouterr().err
    assert (await repeat(1_000_000)).value == {"result": "ab" * 1_000_000}

    hanging = asyncio.create_task(session.call("mcp__web__hang"))
    await eventually(marks)
    web.kill()
    assert code(await hanging) == "MCP_CONNECTION_LOST"
    assert code(await repeat(1)) == "MCP_UNAVAILABLE"

    web.start()
    assert (await repeat(2)).value == {"result": "abab"}
    assert marks() == ["hang"]

    if web.flavour == "handshake":  # A server that has forgotten our session did not run the call.
        web.kill()
        web.start()
        assert (await repeat(1)).value == {"result": "ab"}


@pytest.mark.parametrize("web", ["json"], indirect=True)
async def test_a_json_answer_of_over_64_mib_is_not_read(web, with_servers):
    server = {"url": f"http://127.0.0.1:{web.port}/mcp", "headers": {"Authorization": "Bearer sesame"}}
    session = await with_servers({"web": server})

    too_long = await session.call("mcp__web__repeat", {"text": "a", "times": 33 << 20})  # As text, and as structure.

    assert code(too_long) == "MCP_FAILED"
    assert "longer than 64 MiB" in too_long.error.message
    assert (await session.call("mcp__web__repeat", {"text": "a", "times": 1})).ok
