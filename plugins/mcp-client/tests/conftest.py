import json
import sys
from pathlib import Path

import pytest


@pytest.fixture
def bare_server():
    """The settings of a server with these tools, each a name or a whole entry."""

    def settings(*tools, **more):
        entries = [
            {"name": tool, "inputSchema": {"type": "object"}} if isinstance(tool, str) else tool for tool in tools
        ]
        script = Path(__file__).with_name("bare_server.py")
        return {"command": sys.executable, "args": ["-I", "-S", str(script), json.dumps(entries)], **more}

    return settings


@pytest.fixture
def with_servers(open_session):
    async def open_one(servers, plugins=(), **settings):
        preset = {"plugins": {"bus": True, "mcp-client": {"servers": servers, **settings}}}
        return await open_session(preset, plugins=plugins)

    return open_one


@pytest.fixture
def marks(tmp_path):
    path = tmp_path / "marks"
    return lambda: path.read_text().split() if path.exists() else []
