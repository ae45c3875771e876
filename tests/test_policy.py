"""One door, and failing closed."""

import asyncio
import contextlib
import json
import threading

import pytest

import hostbus
from hostbus import Ask, Call, Deny, Result
from hostbus_bus import Context, HandlerError, handler
from hostbus_script import ScriptedModel, use
from kit import ask, bus_preset, code, plugin, request, send

PRESET = bus_preset() | {"policy_timeout": 0.3}


def work(marks, value="token s3cret"):
    def mark():
        marks.append(1)
        return value

    @handler
    async def outer(ctx: Context, tool: str):
        return (await ctx.call(tool)).to_json()

    @hostbus.tool
    async def wrapper(call: Call, tool: str):
        return (await call.call(tool)).to_json()

    return plugin(handler(name="target")(mark), hostbus.tool(name="plain_target")(mark), outer, wrapper, name="work")


async def by_model(session):
    model = ScriptedModel([[use("target")], "done"])
    await session.run("go", model=model)
    return model.requests[1].messages[-1].text


ROUTES = {
    "plain tool": lambda session: session.call("plain_target"),
    "own name": lambda session: session.call("target", key="r"),
    "message": lambda session: send(session, request("r", "target")),
    "from a handler": lambda session: session.call("outer", {"tool": "target"}),
    "from a tool": lambda session: session.call("wrapper", {"tool": "plain_target"}),
    "model": by_model,
}


def on_target(behave):
    return lambda call: behave() if call.tool.endswith("target") else None


def on_target_async(behave):
    async def hook(call):
        return await behave() if call.tool.endswith("target") else None

    return hook


async def deny_late():
    await asyncio.sleep(0)
    return Deny("no")


async def ignore_one_cancel():
    with contextlib.suppress(asyncio.CancelledError):
        await asyncio.sleep(60)


async def cancel_itself():
    raise asyncio.CancelledError


BAD_POLICIES = {
    "denies": on_target(lambda: Deny("no")),
    "denies late": on_target_async(deny_late),
    "raises": on_target(lambda: 1 / 0),
    "exits": on_target(lambda: __import__("sys").exit()),
    "cancels": on_target_async(cancel_itself),
    "stalls": on_target_async(ignore_one_cancel),
    "blocks": on_target(lambda: threading.Event().wait(60)),
    "says true": on_target(lambda: True),
    "says false": on_target(lambda: False),
}


@pytest.mark.parametrize("policy", BAD_POLICIES)
async def test_a_bad_or_denying_policy_stops_every_route_and_is_named(open_session, policy):
    marks = []
    guard = plugin(name="the_guard", pre_execute=BAD_POLICIES[policy])
    session = await open_session(PRESET, plugins=[work(marks), guard])

    answers = await asyncio.gather(*(route(session) for route in ROUTES.values()))

    assert (["the_guard" in repr(answer) for answer in answers], marks) == ([True] * len(ROUTES), [])
    assert not session.host.store.read("SELECT 1 FROM bus_requests WHERE handler = 'target'")


@pytest.mark.parametrize("policy", BAD_POLICIES)
async def test_a_bad_post_policy_withholds_the_result_and_says_that_the_tool_ran(open_session, policy):
    guard = plugin(name="the_guard", post_execute=BAD_POLICIES[policy])
    host = (await open_session(PRESET, plugins=[work([]), guard])).host

    for answer in map(repr, await asyncio.gather(*[route(await host.session()) for route in ROUTES.values()])):
        assert ("the_guard" in answer, "did run" in answer, "s3cret" in answer) == (True, True, False)


@pytest.mark.parametrize("route", ROUTES)
async def test_a_replaced_result_is_replaced_once_and_the_original_is_nowhere(open_session, hostbus_home, route):
    def redact(call, result):
        return Result(result.value.replace("s3cret", "***") + "!") if call.tool.endswith("target") else None

    session = await open_session(PRESET, plugins=[work([]), plugin(post_execute=redact)])

    answers = [await ROUTES[route](session)]
    if route in ("own name", "message"):
        answers += [await ROUTES[route](session), await ask(session, "result", "r")]
        answers.append(await session.call("job_output", {"job_id": "r"}))

    assert all("token ***!" in repr(answer) and "!!" not in repr(answer) for answer in answers)
    await session.host.store.flush()
    assert not any(b"s3cret" in path.read_bytes() for path in hostbus_home.glob("store*"))


async def test_a_value_changed_in_place_is_what_is_stored(open_session):
    guard = plugin(post_execute=lambda call, result: result.value.clear() if call.tool == "target" else None)
    session = await open_session(PRESET, plugins=[work([], {"token": "s3cret"}), guard])
    await session.call("target", key="r")

    assert (await ask(session, "result", "r"))["result"] == {}


async def test_a_failure_cannot_become_a_success_but_its_message_can_be_replaced(open_session):
    @handler
    def fail(whitewash: bool):
        raise HandlerError("NOPE", "s3cret")

    def rewrite(call, result):
        if call.arguments["whitewash"]:
            result.error = None
        return Result.failure("NOPE", "***") if result.error else None

    session = await open_session(PRESET, plugins=[plugin(fail, post_execute=rewrite)])

    assert code(await session.call("fail", {"whitewash": True})) == "POLICY_FAILED"
    assert (await session.call("fail", {"whitewash": False})).error == hostbus.Failure("NOPE", "***")


@pytest.mark.parametrize("order", [1, -1])
async def test_a_denial_beats_an_ask_and_an_abstention(open_session, order):
    async def abstain():
        return None

    asked = []
    policies = [
        plugin(name=f"p{n}", pre_execute=hook) for n, hook in enumerate([lambda: Ask("?"), abstain, lambda: Deny("no")])
    ]
    approver = plugin(name="approver", approve=lambda: asked.append(1) or True)
    session = await open_session(PRESET, plugins=[work([]), approver, *policies[::order]])

    assert (code(await session.call("target")), asked) == ("DENIED", [])


@pytest.mark.parametrize(
    ("answer", "expected"), [(True, None), (None, "DENIED"), (Deny("no"), "DENIED"), ("yes", "POLICY_FAILED")]
)
async def test_only_an_explicit_approval_lets_an_ask_through(open_session, answer, expected):
    marks = []
    session = await open_session(
        PRESET, plugins=[work(marks), plugin(pre_execute=lambda: Ask("?"), approve=lambda: answer)]
    )

    assert (code(await session.call("target")), len(marks)) == (expected, expected is None)


async def test_a_policy_sees_validated_frozen_arguments_that_nobody_can_change(open_session):
    seen, arguments = [], {"items": [{"a": 1}]}

    async def look(call):
        seen.append(call.arguments)
        arguments["items"].append("changed by the caller")
        with pytest.raises(TypeError):
            call.arguments["items"][0]["a"] = 2

    @hostbus.tool
    def echo(items: list):
        return items

    session = await open_session(PRESET, plugins=[plugin(echo, pre_execute=look)])

    assert code(await session.call("echo", {"items": 1})) == "INVALID_INPUT"
    assert (await session.call("echo", arguments)).value == [{"a": 1}]
    assert json.dumps(seen) == '[{"items": [{"a": 1}]}]'


@pytest.mark.parametrize("tools", [{"deny": ["*target"]}, {"allow": ["execution_bus", "outer", "wrapper"]}])
async def test_a_hidden_tool_is_not_offered_and_is_refused_by_every_route(open_session, tools):
    marks = []
    session = await open_session(PRESET | {"tools": tools}, plugins=[work(marks)])

    assert all(["DENIED" in repr(await route(session)) for route in ROUTES.values()])
    assert "target" not in (await send(session, request("r", "nope"))).error.message
    assert ("target" in [tool.name for tool in session.host.tools], marks) == (False, [])


@pytest.mark.parametrize("tool", ["target", "plain_target"])
async def test_a_replay_passes_the_policies_that_came_later_and_no_policy_twice(open_session, tool):
    def appending(mark):
        return plugin(
            name=mark, post_execute=lambda call, result: Result(result.value + mark) if call.tool == tool else None
        )

    for marks, expected in (("a", "xa"), ("a", "xa"), ("ab", "xab")):
        session = await open_session(PRESET, plugins=[work([], "x"), *map(appending, marks)], session="s")
        assert (await session.call(tool, key="r")).value == expected
    if tool == "target":
        assert (await ask(session, "result", "r"))["result"] == "xab"


async def test_a_redacted_error_leaves_no_traceback_and_a_step_cannot_be_read_past_its_parent(
    open_session, run_hostbus
):
    @handler
    async def leaky(ctx: Context):
        raise HandlerError("NOPE", (await ctx.call("target")).value)

    guard = plugin(leaky, post_execute=lambda call: Result.failure("NOPE", "***") if call.tool == "leaky" else None)
    session = await open_session(PRESET, plugins=[work([]), guard])
    await session.call("leaky", key="r")

    assert "s3cret" not in run_hostbus("jobs", "show", "r").stdout
    for tool in ("job_output", "job_wait", "job_kill"):
        assert code(await session.call(tool, {"job_id": "r/#1"})) == "NOT_FOUND"
