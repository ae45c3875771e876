import asyncio
import base64
import json
import os
import signal
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

import hostbus
from hostbus.testing import eventually
from hostbus_script import ScriptedModel, use
from kit import ask, code, plugin


def text(words):
    return {"type": "text", "text": words}


def is_gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


async def test_a_call_reports_progress_and_its_key_runs_it_once(with_servers, bare_server, marks, tmp_path):
    session = await with_servers({"s": bare_server("slow")})
    events = []
    session.host.observe(events.append)

    call = asyncio.create_task(session.call("mcp__s__slow", {"a": None, "b": [1]}, key="k"))
    (progress,) = await eventually(lambda: [each for each in events if isinstance(each, hostbus.Progress)])
    (tmp_path / "go").touch()
    first, again = await call, await session.call("mcp__s__slow", {"a": None, "b": [1]}, key="k")

    assert (progress.percent, progress.text) == (25, "building")
    assert json.loads(first.value) == ["slow", {"a": None, "b": [1]}]
    assert (again.value, again.replayed, marks()) == (first.value, True, ["slow"])


async def test_a_denied_call_never_reaches_the_server(with_servers, bare_server, marks):
    session = await with_servers({"s": bare_server("a")}, [plugin(pre_execute=lambda call: hostbus.Deny("no"))])

    assert (code(await session.call("mcp__s__a")), marks()) == ("DENIED", [])


async def test_a_cancel_reaches_the_server_and_is_not_taken_for_a_stop(with_servers, bare_server, marks):
    session = await with_servers({"s": bare_server("slow", "other")})
    call = asyncio.create_task(session.call("mcp__s__slow", key="k"))
    await eventually(marks)

    await ask(session, "cancel", "k")

    assert code(await call) == "CANCELLATION_UNCONFIRMED"
    assert (await ask(session, "status", "k"))["state"] == "unknown"
    await eventually(lambda: marks() == ["slow", "cancelled"])
    assert (await session.call("mcp__s__other")).ok


async def test_a_broken_connection_ends_unknown_and_only_a_new_call_reconnects(with_servers, bare_server, marks):
    session = await with_servers({"s": bare_server("die", "other")})

    broken, resent = [await session.call("mcp__s__die", key="k") for _ in range(2)]
    later = await asyncio.gather(*(session.call("mcp__s__other") for _ in range(2)))

    assert code(broken) == code(resent) == "MCP_CONNECTION_LOST"
    assert (await ask(session, "status", "k"))["state"] == "unknown"
    assert all(result.ok for result in later)
    assert marks() == ["die", "other", "other"]


async def test_one_message_of_over_64_mib_closes_the_connection_and_several_below_do_not(
    with_servers, bare_server, capsys
):
    session = await with_servers({"s": bare_server("flood")})

    async def flood(size):
        return await session.call("mcp__s__flood", {"size": size})

    assert [len((await flood(33 << 20)).value) for _ in range(2)] == [33 << 20] * 2
    assert code(await flood(64 << 20)) == "MCP_CONNECTION_LOST"
    assert "longer than 64 MiB" in capsys.readouterr().err
    assert (await flood(1)).value == "x"


async def test_a_server_that_died_idle_is_started_again_and_ends_with_the_host(bare_server, hostbus_home, tmp_path):
    preset = hostbus_home / "p.yaml"
    preset.write_text(json.dumps({"plugins": {"bus": True, "mcp-client": {"servers": {"s": bare_server("process")}}}}))
    async with hostbus.open_host(preset, workspace=tmp_path) as host:
        session = await host.session()
        first = (await session.call("mcp__s__process")).value["pid"]
        os.kill(first, signal.SIGKILL)
        await eventually(lambda: is_gone(first))
        second = (await session.call("mcp__s__process")).value["pid"]

    assert second != first
    assert is_gone(second)


async def test_results_and_errors_lose_nothing_and_repeat_nothing(with_servers, bare_server):
    session = await with_servers({"s": bare_server("reply")})

    async def outcome(**reply):
        result = await session.call("mcp__s__reply", reply)
        return result.value if result.ok else (result.error.code, result.error.message)

    async def value(*texts, **more):
        return await outcome(result={"content": list(map(text, texts)), **more})

    assert await value("a", "b") == "a\nb"
    assert await value('{"n": 1}', structuredContent={"n": 1}) == {"n": 1}
    assert await value("1", "2", structuredContent={"result": [1, 2]}) == {"result": [1, 2]}
    assert await value("Careful!", structuredContent={"n": 1}) == {"structured": {"n": 1}, "text": "Careful!"}
    assert await value("No such city", isError=True) == ("MCP_TOOL_FAILED", "No such city")
    assert await outcome(error={"code": -32602, "message": "Bad city"}) == (
        "MCP_FAILED",
        "The MCP server s refused the call: Bad city",
    )
    assert "may or may not" in (await outcome(error={"code": -32603, "message": "Oops"}))[1]
    assert "may or may not" in (await outcome(result={"content": "nonsense"}))[1]


async def test_an_image_reaches_a_model_as_a_picture_and_a_program_as_data(with_servers, bare_server):
    pixels = b"GIF89a pixels"
    image = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(pixels).decode()}
    arguments = {"result": {"content": [image]}}
    session = await with_servers({"s": bare_server("reply")})
    model = ScriptedModel([[use("mcp__s__reply", arguments)], lambda request: request.messages[-1].text])

    seen = (await session.run("Look", model=model)).text

    assert Path(seen.removeprefix("[image/png, 13 bytes, saved as ").removesuffix("]")).read_bytes() == pixels
    assert model.requests[1].messages[-1].images == (hostbus.Image("image/gif", image["data"]),)
    assert (await session.call("mcp__s__reply", arguments)).value == {"content": [text(seen), image]}


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_as_a_gateway_a_slow_call_outlives_its_client_and_runs_once(
    mode, bare_server, marks, hostbus_home, tmp_path
):
    preset = hostbus_home / "gateway.yaml"
    plugins = {"bus": True, "mcp": True, "mcp-client": {"servers": {"s": bare_server("slow")}}}
    preset.write_text(json.dumps({"plugins": plugins}))
    gateway = StdioServerParameters(
        command=sys.executable,
        args=["-m", "hostbus", "mcp", "--preset", str(preset), "--wait", "0.2"],
        env={"HOSTBUS_HOME": str(hostbus_home)},
        cwd=tmp_path,
    )

    async with Client(gateway, mode=mode) as second:
        async with Client(gateway, mode=mode) as first:
            job_id = (await first.call_tool("mcp__s__slow", {"n": 1})).structured_content["job_id"]
            joined = (await second.call_tool("mcp__s__slow", {"n": 1})).structured_content
            await eventually(marks)
            asyncio.get_running_loop().call_later(0.1, (tmp_path / "go").touch)  # Once the pipe has closed.
        while (job := (await second.call_tool("job_wait", {"job_id": job_id})).structured_content)[
            "state"
        ] == "running":
            pass

    assert (joined["job_id"], joined["joined"]) == (job_id, True)
    assert (job["state"], json.loads(job["result"]), marks()) == ("succeeded", ["slow", {"n": 1}], ["slow"])
