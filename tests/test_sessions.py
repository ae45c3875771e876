import asyncio

import pytest

import hostbus
from hostbus import Call
from hostbus_script import ScriptedModel
from kit import code, plugin


async def test_the_host_makes_a_calls_identity(open_session):
    seen = []

    @hostbus.tool
    async def dive(call: Call, depth: int, session: str = ""):
        seen.append(call)
        return (await call.call("dive", {"depth": depth - 1, "session": "other"})).value if depth else call.session.id

    session = await open_session({}, plugins=[plugin(dive)])

    assert (await session.call("dive", {"depth": 2})).value == session.id
    assert [(call.parent, call.root) for call in seen] == [(None, seen[0]), (seen[0], seen[0]), (seen[1], seen[0])]
    assert session.logged_call(seen[2].id).root.id == seen[0].id


async def test_a_tools_exception_is_logged_for_the_operator_and_hidden_from_the_caller(open_session, run_hostbus):
    @hostbus.tool
    def boom():
        raise KeyError("s3cret")

    session = await open_session({}, plugins=[plugin(boom)])
    result = await session.call("boom")

    assert (code(result), "s3cret" in result.error.message) == ("TOOL_FAILED", False)
    assert "KeyError: 's3cret'" in run_hostbus("sessions", "show", session.id).stdout


async def test_a_session_changes_preset_only_while_blank(open_session):
    await open_session({}, session="s")
    await (await open_session("execution-bus-test", session="s")).call("nothing")
    await open_session("xiaohe", session="s")

    with pytest.raises(hostbus.ConfigError, match="only while it is blank"):
        await open_session({}, session="s")


async def test_another_loop_takes_the_turns_that_it_wants_and_is_the_only_driver(open_session):
    entered, finish = asyncio.Event(), asyncio.Event()

    async def turn(prompt):
        if prompt != "mine":
            return None
        entered.set()
        await finish.wait()
        return hostbus.Answer("from the other loop")

    session = await open_session({}, plugins=[plugin(turn=turn)])
    running = asyncio.create_task(session.run("mine"))
    await entered.wait()
    with pytest.raises(hostbus.HostbusError, match="is being run by"):
        await session.run("mine")
    finish.set()

    assert (await running).text == "from the other loop"
    assert (await session.run("yours", model=ScriptedModel(["from the default"]))).text == "from the default"


async def test_without_a_loop_a_turn_is_refused_and_stored_work_is_still_taken_up(open_session):
    resumed = []
    session = await open_session({"plugins": {"agent": False}}, plugins=[plugin(resume=lambda: resumed.append(1))])

    with pytest.raises(hostbus.ConfigError, match="Switch `agent` on"):
        await session.run("Hello", model=ScriptedModel(["Hello"]))
    assert ((await session.resume()).text, resumed) == ("", [1])


@pytest.mark.parametrize(
    ("data", "answer", "says"),
    [({"text": "hi"}, hostbus.Answer("hi"), "JSON text"), ('{"text": "hi"}', "hi", "trial answered hostbus_turn")],
)
async def test_a_loops_mistake_is_named_and_harms_no_listing(open_session, run_hostbus, data, answer, says):
    async def turn(session):
        session.log.add_message("reply", data)
        return answer

    session = await open_session({}, plugins=[plugin(turn=turn)], session="faulty")

    with pytest.raises((TypeError, hostbus.ConfigError), match=says):
        await session.run("go")
    assert "faulty" in run_hostbus("sessions").stdout
