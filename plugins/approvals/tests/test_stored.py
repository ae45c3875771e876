"""Requests that wait in the store, and questions that a front end puts."""

import asyncio
import re

import pytest

from hostbus import ConfigError, Deny, Postponed, open_host, tool
from hostbus.testing import eventually
from hostbus_approvals import decide, read_answer, waiting
from hostbus_bus import Context, handler
from hostbus_script import ScriptedModel, use
from kit import Gates, code, plugin, request

PRESET = {"plugins": {"bus": True, "policy": True, "approvals": {"terminal": False}}}


@pytest.fixture
def marks():
    return []


@pytest.fixture
def start(open_session, marks):
    @tool
    async def mark(text: str = "a", other: int = 0) -> str:
        marks.append(text)
        return text

    async def open_one(*plugins, session="work", preset=PRESET):
        return await open_session(preset, plugins=[plugin(mark), *plugins], session=session)

    return open_one


async def answer_the_request(session, answer=True):
    (asked,) = await waiting(session.host.store)
    return await decide(session.host.store, asked.id, answer)


async def test_an_approval_fits_one_call_of_its_session_with_its_arguments(start, marks):
    session, other = await start(), await start(session="other")
    first, again = [await session.call("mark", {"text": "a", "other": 1}) for _ in range(2)]
    approved = await answer_the_request(session)

    assert code(first) == "APPROVAL_REQUIRED"
    assert first == again
    assert f"hostbus approve {approved.id}\n" in first.error.message
    assert f"hostbus deny {approved.id}\n" in first.error.message
    assert "resume" not in first.error.message
    assert code(await other.call("mark", {"text": "a", "other": 1})) == "APPROVAL_REQUIRED"
    assert code(await session.call("mark", {"text": "a ", "other": 1})) == "APPROVAL_REQUIRED"
    assert marks == []
    assert (await session.call("mark", {"other": 1, "text": "a"})).ok
    assert code(await session.call("mark", {"text": "a", "other": 1})) == "APPROVAL_REQUIRED"
    assert marks == ["a"]
    with pytest.raises(ConfigError, match="already had that answer"):
        await decide(session.host.store, approved.id, Deny("too late"))


async def test_an_approval_does_not_follow_its_session_to_another_folder(start, tmp_path):
    gates = Gates()
    session = await start(gates.plugin)
    await session.call("gated", {"name": "a"})
    await answer_the_request(session)
    gates.open("a")
    (tmp_path / "elsewhere").mkdir()

    async with open_host(session.host.preset.name, workspace=tmp_path / "elsewhere", plugins=[gates.plugin]) as host:
        assert code(await (await host.session("work")).call("gated", {"name": "a"})) == "APPROVAL_REQUIRED"


async def test_a_resent_key_gets_its_result_without_a_second_approval(start, marks):
    session = await start()
    await session.call("mark", key="k")
    await answer_the_request(session)

    first, second, other = [await session.call("mark", key=key) for key in ("k", "k", "other")]

    assert (first.ok, second.replayed, code(other), marks) == (True, True, "APPROVAL_REQUIRED", ["a"])


async def test_a_denial_reaches_the_model_with_its_reason_and_is_used_up(start, marks):
    session = await start(session="my work")
    model = ScriptedModel([[use("mark")], lambda asked: asked.messages[-1].text])
    for attempt in (session.run("Mark", model=model), session.resume(model=model)):
        with pytest.raises(Postponed, match="hostbus resume 'my work'"):
            await attempt
    await answer_the_request(session, read_answer("no, use the staging copy"))

    assert "The user said no: use the staging copy" in (await session.resume(model=model)).text
    assert code(await session.call("mark")) == "APPROVAL_REQUIRED"
    assert marks == []


@pytest.mark.parametrize("on_the_spot", [False, True])
@pytest.mark.parametrize("call", [use("work"), use("execution_bus", request("r", "work"))], ids=["by name", "message"])
async def test_recovered_work_does_not_ask_again(start, call, on_the_spot):
    started, starts = asyncio.Event(), []

    @handler(idempotent=True)
    async def work() -> str:
        starts.append(1)
        started.set()
        return "recovered" if len(starts) > 1 else await asyncio.Future()

    person = [plugin(name="person", ask_person=lambda: True)] * on_the_spot
    session = await start(plugin(work), *person)
    model = ScriptedModel([[call], lambda asked: asked.messages[-1].text])
    turn = asyncio.create_task(session.run("Work", model=model))
    if not on_the_spot:
        with pytest.raises(Postponed):
            await turn
        await answer_the_request(session)
        turn = asyncio.create_task(session.resume(model=model))
    await started.wait()
    await session.host.close()
    with pytest.raises(Postponed):
        await turn

    assert "recovered" in (await (await start(plugin(work))).resume(model=model)).text


async def test_a_nested_call_gets_the_request_as_its_result(start, marks):
    @handler
    async def outer(ctx: Context) -> str:
        return code(await ctx.call("mark")) or "ran"

    session = await start(plugin(outer), preset={"plugins": PRESET["plugins"] | {"policy": {"allow": ["outer"]}}})

    assert (await session.call("outer")).value == "APPROVAL_REQUIRED"
    await answer_the_request(session)
    assert (await session.call("outer")).value == "ran"
    assert marks == ["a"]


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [(True, None), (Deny("no"), "DENIED"), (None, "APPROVAL_REQUIRED"), ("yes", "POLICY_FAILED"), (1, "POLICY_FAILED")],
)
async def test_only_true_from_a_front_end_allows(start, marks, answer, outcome):
    shown = []
    person = plugin(ask_person=lambda question: shown.append(question.preview) or answer, preview=lambda: "the diff")

    assert code(await (await start(person)).call("mark")) == outcome
    assert (shown, marks) == (["the diff"], [] if outcome else ["a"])


async def test_an_answer_on_the_spot_settles_the_waiting_request(start):
    session = await start()
    await session.call("mark")

    assert (await (await start(plugin(ask_person=lambda: True))).call("mark")).ok
    assert await waiting(session.host.store) == []
    assert code(await session.call("mark")) == "APPROVAL_REQUIRED"


async def test_a_broken_preview_falls_back_to_the_arguments(start):
    session = await start(plugin(preview=lambda: 1 / 0))
    await session.call("mark", {"text": "é"})

    assert [each.preview for each in await waiting(session.host.store)] == ['{\n  "text": "é"\n}']


async def test_a_shutdown_ends_an_open_question_and_allows_nothing(start, marks):
    asked = asyncio.Event()

    async def never_answer():
        asked.set()
        await asyncio.Future()

    session = await start(plugin(ask_person=never_answer))
    call = asyncio.create_task(session.call("mark"))
    await asked.wait()
    await session.host.close()

    assert (code(await call), marks) == ("CLOSED", [])


async def test_a_store_in_memory_refuses_what_nobody_could_approve(start):
    result = await (await start(preset=PRESET | {"store": "memory"})).call("mark")

    assert code(result) == "DENIED"
    assert "store: memory" in result.error.message


async def test_the_commands_name_a_home_that_is_not_the_default(start, monkeypatch, hostbus_home, tmp_path):
    session = await start()
    monkeypatch.setenv("HOSTBUS_HOME", str(tmp_path))

    assert re.search(f"HOSTBUS_HOME={hostbus_home} hostbus approve", (await session.call("mark")).error.message)


def test_only_a_plain_yes_allows():
    assert [read_answer(typed) for typed in ("y", " Yes\r\n")] == [True, True]
    assert [read_answer(typed) for typed in ("yes but not prod", "yy", "okay", "nice")] == [None] * 4
    assert all(isinstance(read_answer(typed), Deny) for typed in ("", "n", "NO", "n y"))


@pytest.mark.parametrize("route", ["direct", "bus message", "subagent"])
async def test_cancelling_a_turn_withdraws_its_requests_and_no_others(start, marks, route):
    def reply(asked):
        if asked.messages[0].text == "child":
            return [use("test", test)]
        return [asking, use("gated", {"name": "slow"})]

    test = {"delayMs": 0, "fail": False}
    asking = {
        "direct": use("test", test),
        "bus message": use("execution_bus", request("r", "test", **test)),
        "subagent": use("agent", {"message": "child"}),
    }[route]
    gates = Gates()
    preset = {"plugins": PRESET["plugins"] | {"policy": {"default": "allow", "ask": ["mark", "test"]}}}
    preset["plugins"] |= {"handler-test": True, "subagents": True}
    session = await start(gates.plugin, preset=preset)
    await session.call("mark", {"text": "direct"})
    direct = await waiting(session.host.store)
    model = ScriptedModel([reply, "done"])
    turn = asyncio.create_task(session.run("go", model=model))
    await gates.entered("slow")
    await eventually(lambda: len(session.host.store.read("SELECT 1 FROM approvals")) == 2)
    await eventually(lambda: len(session.host.pipeline.in_flight) == 1)

    turn.cancel()
    await asyncio.wait([turn])

    await eventually(lambda: len(session.host.store.read("SELECT 1 FROM approvals")) == 1, timeout=10)
    assert (await waiting(session.host.store), marks) == (direct, [])
    assert (await session.resume()).text == "done"
    assert [("CANCELLED" in each.text) for each in model.requests[-1].messages[-2:]] == [True, True]
