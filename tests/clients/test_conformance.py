"""The official conformance suite, inspector and TypeScript SDK, against the HTTP server."""

import asyncio
import json
import os
from pathlib import Path

import attrs
import pytest

import hostbus
from clients.installed import FOLDER, client_program
from clients.web import TOKEN, served
from hostbus_bus import Context, HandlerError, handler
from hostbus_mcp.exchange import Elicitation
from kit import plugin

# All but those for logging, completions, resources, prompts, sampling, resumable streams and forms of a tool's own.
SCENARIOS = [
    "server-initialize",
    "ping",
    "tools-list",
    "tools-call-simple-text",
    "tools-call-image",
    "tools-call-audio",
    "tools-call-embedded-resource",
    "tools-call-mixed-content",
    "tools-call-error",
    "tools-call-with-progress",
    "tools-call-elicitation",
    "json-schema-2020-12",
    "server-sse-multiple-streams",
    "dns-rebinding-protection",
]
IMAGE = {"type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png"}
RESOURCE = {"type": "resource", "resource": {"uri": "test://note", "mimeType": "text/plain", "text": "a note"}}
VALUES = {
    "test_simple_text": "Some text.",
    "test_image_content": {"content": [IMAGE]},
    "test_audio_content": {"content": [{"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"}]},
    "test_embedded_resource": {"content": [RESOURCE]},
    "test_multiple_content_types": {"content": [{"type": "text", "text": "Three kinds."}, IMAGE, RESOURCE]},
}


@attrs.frozen
class Schema:
    schema: dict

    def bind(self, arguments):
        return arguments


def fixture_tool(name, value=None, **schema):
    async def run(call, arguments):
        return value

    return hostbus.Tool(name=name, description="A fixture.", parameters=Schema({"type": "object"} | schema), run=run)


@handler(name="test_error_handling")
async def failing() -> None:
    """Fail."""
    raise HandlerError("BROKEN", "It failed, as it should.")


@handler(name="test_tool_with_progress")
async def progressing(ctx: Context) -> str:
    """Report progress."""
    for percent in (0, 50, 100):
        ctx.progress(percent, "working")
        await asyncio.sleep(0.05)
    return "finished"


async def pre_execute(call):
    return hostbus.Ask("it is a test") if call.tool == "test_elicitation" else None


@pytest.fixture
async def session(open_session):
    address = {"type": "object", "properties": {"street": {"type": "string"}, "city": {"type": "string"}}}
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$defs": {"address": address},
        "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}},
        "additionalProperties": False,
    }
    tools = [fixture_tool(name, value) for name, value in VALUES.items()]
    tools += [fixture_tool("json_schema_2020_12_tool", **schema), fixture_tool("test_elicitation")]
    plugins = [plugin(*tools, failing, progressing, pre_execute=pre_execute), Elicitation()]
    return await open_session({"plugins": {"bus": True, "approvals": True}}, plugins=plugins)


async def output_of(*command, cwd):
    env = {"PATH": os.environ["PATH"], "HOME": str(cwd), "NODE_PATH": str(FOLDER / "node_modules")}
    process = await asyncio.create_subprocess_exec(*command, cwd=cwd, env=env, stdout=asyncio.subprocess.PIPE)
    output, _ = await process.communicate()
    assert process.returncode == 0, output.decode()
    return output.decode()


async def test_the_scenarios_of_what_is_declared_pass(session, tmp_path):
    async with served(session, supply_token=True) as url:
        for scenario in SCENARIOS:
            options = ("--url", url, "--scenario", scenario, "--output-dir", scenario)
            await output_of(client_program("conformance"), "server", *options, cwd=tmp_path)
            [report] = (tmp_path / scenario).rglob("checks.json")
            assert {check["status"] for check in json.loads(report.read_text())} - {"INFO"} == {"SUCCESS"}, scenario


async def test_the_inspector_follows_a_task_of_2026(session, tmp_path):
    call = ("--method", "tools/call", "--tool-name", "test_tool_with_progress")
    options = ("--protocol-era", "modern", "--header", f"Authorization: Bearer {TOKEN}")
    async with served(session) as url:
        output = await output_of(client_program("mcp-inspector"), "--cli", url, *call, *options, cwd=tmp_path)

    assert json.loads(output)["structuredContent"] == {"result": "finished"}
    assert session.host.store.read("SELECT 1 FROM calls WHERE tool = 'job_wait'"), "no task was used"


async def test_the_typescript_sdk_follows_a_task_of_2025(session, tmp_path):
    client_program("conformance")
    async with served(session) as url:
        output = await output_of("node", Path(__file__).with_name("task_client.cjs"), url, TOKEN, cwd=tmp_path)

    first, *_, last = map(json.loads, output.splitlines())
    assert first["type"] == "taskCreated"
    assert last["result"]["structuredContent"] == {"result": "finished"}
