import asyncio
import json
import math
import re
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hostbus
from clients.lines import NEW, OLD, connected
from hostbus import Deny, Result
from hostbus.testing import eventually
from hostbus_bus import HandlerError, handler
from hostbus_mcp.exchange import wait_for_client
from hostbus_mcp.gateway import Gateway, Outcome
from hostbus_mcp.results import present
from kit import Gates, plugin

PRESET = {"plugins": {"bus": True, "mcp": True}}
A = {"name": "a"}


@pytest.fixture
def gates():
    return Gates()


@hostbus.tool(read_only=True)
async def echo(value: Any) -> Any:
    """Give it back."""
    return value


@handler
async def broken() -> None:
    raise HandlerError("NO_DISK", "The disk is full.")


@pytest.fixture
async def session(open_session, gates):
    return await open_session(PRESET, plugins=[gates.plugin, plugin(echo, broken)])


@pytest.mark.parametrize("revision", ["2024-11-05", OLD, NEW])
async def test_results_carry_text_and_structure(session, revision):
    async with connected(session, revision=revision) as client:
        assert await client.fields("echo", value={"a": None}) == {"a": None}
        assert await client.fields("echo", value=None) == {"result": None}
        text, failed = await client.call("echo", {"value": "萧何"}), await client.call("broken")

    assert (text["content"], text["isError"]) == ([{"type": "text", "text": "萧何"}], False)
    assert failed["isError"]
    assert failed["structuredContent"] == {"error": {"code": "NO_DISK", "message": "The disk is full."}}
    assert "The disk is full." in failed["content"][0]["text"]


async def test_only_tools_that_change_nothing_say_so(session):
    async with connected(session) as client:
        tools = (await client.request("tools/list"))["tools"]

    assert {tool["name"] for tool in tools if tool["annotations"]["readOnlyHint"]} == {"echo", "job_list", "job_output"}


@pytest.mark.parametrize(
    ("tool", "arguments", "code"),
    [
        ("gatd", A, "UNKNOWN_TOOL"),
        ("gated", {"name": 5}, "INVALID_INPUT"),
        ("gated", {"name": math.nan}, "INVALID_JSON"),
        ("job_wait", {"job_id": "nothing"}, "NOT_FOUND"),
        ("job_wait", {}, "INVALID_INPUT"),
    ],
)
async def test_a_mistake_is_a_result_that_the_model_can_read(session, gates, tool, arguments, code):
    async with connected(session) as client:
        assert (await client.fields(tool, **arguments))["error"]["code"] == code

    assert not gates.started


async def test_a_malformed_line_costs_only_itself(session):
    async with connected(session) as client:
        client.writer.write(b"\n{not json\n\xff\xfe\n[]\n")
        assert await client.fields("echo", value=1) == {"result": 1}


async def test_a_denial_holds_for_a_call_that_would_join(open_session, gates):
    verdicts = [None, Deny("not now")]

    async def pre_execute(call):
        return verdicts.pop(0)

    session = await open_session(PRESET, plugins=[gates.plugin, plugin(pre_execute=pre_execute)])
    async with connected(session, wait=0) as client:
        await client.call("gated", A)
        fields = await client.fields("gated", **A)

    assert list(fields) == ["error"]
    assert fields["error"]["code"] == "DENIED"


async def test_a_cancel_loses_no_work_and_the_retry_says_that_it_is_a_replay(session, gates):
    async with connected(session) as client:
        client.call("gated", A)
        await gates.entered("a")
        await client.cancel()
        gates.open("a")
        while (await client.fields("job_list"))["jobs"][0]["state"] != "succeeded":
            pass
        retry = await client.call("gated", A)
        assert gates.started == ["a"]
        fresh = await client.fields("gated", **A)

    fields = retry["structuredContent"]
    assert (fields["result"], fields["joined"], fields["replayed"]) == ("a done", True, True)
    assert fields["finished_at"] in retry["content"][0]["text"]
    assert (fresh, gates.started) == ({"result": "a done"}, ["a", "a"])


async def test_identical_calls_in_flight_share_one_run(session, gates):
    async with connected(session) as client:
        calls = [client.fields("gated", **A) for _ in range(3)]
        everything = asyncio.gather(*calls)
        await gates.entered("a")
        await client.request("ping")
        gates.open("a")
        results = await everything

    assert [(each["result"], "joined" in each) for each in results] == [("a done", False), *[("a done", True)] * 2]
    assert gates.started == ["a"]


async def test_job_kill_is_what_stops_a_job(session):
    async with connected(session, wait=0.05) as client:
        job_id = (await client.fields("gated", **A))["job_id"]
        await client.call("job_kill", {"job_id": job_id})
        assert (await client.fields("job_wait", job_id=job_id))["state"] == "cancelled"


async def test_without_job_wait_the_advice_is_to_call_again(open_session, gates):
    session = await open_session(PRESET | {"tools": {"allow": ["gated"]}}, plugins=[gates.plugin])
    async with connected(session, wait=0) as client:
        assert "Make the same call again" in (await client.fields("gated", **A))["note"]


async def test_time_spent_in_a_policy_counts_against_the_wait(open_session, gates):
    async def pre_execute(call):
        await asyncio.sleep({"late": 0.4, "never": 20}[call.arguments["name"]])

    session = await open_session(PRESET, plugins=[gates.plugin, plugin(pre_execute=pre_execute)])
    async with connected(session, wait=0.6) as client:
        late, never = await asyncio.gather(client.fields("gated", name="late"), client.fields("gated", name="never"))
        gates.open("late")
        assert (await session.host.hooks["hostbus_job_find"].first(session=session, job_id=late["job_id"])) is not None

    assert (never["error"]["code"], gates.started) == ("NOT_STARTED", ["late"])


async def test_a_slow_plain_tool_is_joined_by_the_same_call(open_session):
    starts, gate = [], asyncio.Event()

    @hostbus.tool
    async def slow() -> str:
        starts.append(1)
        await gate.wait()
        return "done"

    async with connected(await open_session({"plugins": {}}, plugins=[plugin(slow)]), wait=0.1) as client:
        client.call("slow")
        await eventually(lambda: starts)
        await client.cancel()
        waiting = await client.fields("slow")
        gate.set()
        done = await client.fields("slow")
        assert len(starts) == 1
        assert await client.fields("slow") == {"result": "done"}

    assert (waiting["state"], "job_id" in waiting) == ("running", False)
    assert "Make the same call again" in waiting["note"]
    assert (done["result"], done["joined"], len(starts)) == ("done", True, 2)


async def test_progress_rises_and_keeps_coming_while_a_job_is_silent(session, gates):
    async with connected(session) as client:
        reply = client.call("gated", A, _meta={"progressToken": 0})
        client.call("gated", {"name": "b"})
        await gates.entered("b")
        gates.contexts["b"].progress(90, "another job")
        gates.contexts["a"].progress(50, "half")
        await eventually(lambda: len(client.heard) >= 2)
        gates.open("a")
        await reply

    first, second, *_ = client.params_of("notifications/progress")
    assert first == {"progressToken": 0, "progress": 50, "total": 100, "message": "half"}
    assert 50 < second["progress"] < 51


def test_each_client_is_answered_just_before_it_would_give_up():
    assert 290 <= wait_for_client("codex-mcp-client", True) < 300
    assert wait_for_client("opencode", True) == math.inf
    assert 50 <= wait_for_client("opencode", False) == wait_for_client("unheard-of", True) < 60


@pytest.mark.parametrize("value", [[{"k": '"é'}] * 9_000, "\x01" * 90_000 + "end"], ids=["objects", "controls"])
async def test_a_long_result_is_cut_and_can_be_read_on(open_session, value):
    @handler
    async def long() -> Any:
        return value

    async with connected(await open_session(PRESET, plugins=[plugin(long)])) as client:
        fields = await client.fields("long")
        whole, _, way_on = fields["result"].partition("\n[")
        job_id, offset = re.search(r'job_id="(.+?)", offset=(\d+)', way_on).groups()
        while offset:
            page = (await client.call("job_output", {"job_id": job_id, "offset": int(offset)}))["content"][0]["text"]
            text, _, way_on = page.partition("\n[")
            whole, offset = whole + text, way_on and re.search(r"offset=(\d+)", way_on)[1]

    assert fields["truncated"]
    assert (whole if isinstance(value, str) else json.loads(whole)) == value


async def test_no_half_of_a_result_passes_the_cap_and_no_marker_hides_a_field(session):
    gateway = Gateway(session)
    texts = st.builds(str.__mul__, st.text('a"\\\x01é😀', max_size=3), st.integers(0, 60_000))
    values = texts | st.dictionaries(st.sampled_from(["note", "joined", "result", "x"]), texts)

    @given(values, st.booleans())
    @settings(max_examples=150)
    def check(value, joined):
        shown = present(Outcome(Result(value, call_id="c" * 21), "job.1", joined), gateway)
        fields = shown.get("structuredContent", {"result": shown["content"][0]["text"]})
        assert sum(len(block["text"].encode()) for block in shown["content"]) <= 50_000
        assert len(json.dumps(shown.get("structuredContent"), ensure_ascii=False).encode()) <= 50_000
        assert fields.get("truncated") or fields.get("result") == value or value.items() <= fields.items()

    check()


async def test_an_image_passes_whole_also_through_job_wait(open_session):
    image, gate = {"type": "image", "data": "QUJD" * 100_000, "mimeType": "image/png"}, asyncio.Event()

    @handler
    async def screenshot(caption: int) -> dict[str, Any]:
        await gate.wait()
        return {"content": [image, {"type": "text", "text": "x" * caption}]}

    session = await open_session(PRESET, plugins=[plugin(screenshot)])
    async with connected(session, wait=0) as hasty, connected(session) as client:
        job_id = (await hasty.fields("screenshot", caption=1))["job_id"]
        gate.set()
        assert (await client.call("job_wait", {"job_id": job_id}))["content"][0] == image
        assert (await client.call("screenshot", {"caption": 2}))["content"][0] == image
        assert (await client.fields("screenshot", caption=60_000))["truncated"]


async def test_images_that_a_plugin_finds_come_with_the_result(open_session, gates):
    async def images(tool, value):
        return [hostbus.Image("image/png", "QUJD")] if (tool, value) == ("gated", "a done") else None

    session = await open_session(PRESET, plugins=[gates.plugin, plugin(images=images)])
    async with connected(session, wait=0) as hasty, connected(session) as client:
        job_id = (await hasty.fields("gated", **A))["job_id"]
        gates.open("a")
        for reply in (await client.call("job_wait", {"job_id": job_id}), await client.call("gated", A)):
            assert reply["content"][-1] == {"type": "image", "mimeType": "image/png", "data": "QUJD"}
            assert "structuredContent" not in reply
