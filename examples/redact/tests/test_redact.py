import importlib
from pathlib import Path
from types import SimpleNamespace

import pytest

from hostbus import ToolError, hookimpl, tool
from hostbus_script import ScriptedModel, use

SECRET = "AKIA" + "X" * 16


@tool
async def settings(fail: bool = False) -> dict:
    """Show the settings."""
    if fail:
        raise ToolError("EXPIRED", f"{SECRET} has expired")
    return {"lines": [f"key={SECRET}", 7], SECRET: None}


@pytest.fixture
def redact(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "src")
    return importlib.import_module("hostbus_redact").Redact


async def test_a_secret_reaches_neither_the_model_nor_the_store(open_session, redact, hostbus_home):
    tools = SimpleNamespace(hostbus_register_tools=hookimpl(lambda: [settings]))
    session = await open_session({}, plugins=[tools, redact()])
    model = ScriptedModel([[use("settings"), use("settings", {"fail": True})], "Done."])

    await session.run("Show the settings", model=model)

    value, error = (message.text for message in model.requests[-1].messages[-2:])
    assert value == '{"lines":["key=[redacted]",7],"[redacted]":null}'
    assert "[redacted] has expired" in error
    stored = b"".join(path.read_bytes() for path in hostbus_home.glob("store.*"))
    assert b"[redacted]" in stored
    assert SECRET.encode() not in stored


def test_a_bad_pattern_is_refused(redact):
    with pytest.raises(ValueError, match="'patterns' has the bad expression"):
        redact(patterns=("(",))
