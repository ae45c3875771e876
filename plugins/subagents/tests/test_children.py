"""Starting, messaging and stopping children."""

import asyncio
import threading

import pytest

from hostbus import HostbusError, Postponed, ToolOutput, delete_session
from hostbus.strict_json import loads
from hostbus.testing import eventually
from hostbus_bus import handler
from hostbus_script import use
from kit import Gates, code, plugin

from .cast import Cast, echo, preset, prompts


@pytest.fixture
def gates():
    return Gates()


@pytest.fixture
def family(open_session, gates):
    async def open_one(cast, settings=None, plugins=()):
        session = await open_session(settings or preset(), plugins=[gates.plugin, *plugins], session="main")
        await session.models(cast)
        return session

    return open_one


def waits(name):
    return [use("gated", {"name": name})]


async def states(session):
    return {each["name"]: each["state"] for each in (await session.call("agents")).value["agents"]}


async def report_of(session, started):
    return (await session.call("job_wait", {"job_id": started.job_id})).value["result"]["report"]


async def test_the_parent_waits_with_no_model_request_and_gets_the_report(family):
    cast = Cast(lead=[[use("agent", {"message": "count", "role": "Be exact."})], echo], count=["seven"])
    session = await family(cast)

    value = loads((await session.run("lead")).text)

    assert (value["name"], value["report"]) == ("agent-1", "seven")
    assert len(cast["lead"].requests) == 2
    assert cast["count"].requests[0].system.endswith("Be exact.")
    assert prompts(cast["count"].requests[0]) == ["count"]
    assert "subagent" not in cast["lead"].requests[0].system


async def test_a_fork_has_the_history_but_for_the_open_reply_and_reads_only_its_own(family):
    def after_prompt(request):
        return "forked" if echo(request) == "go on" else [use("agent", {"message": "go on", "fork": True})]

    cast = Cast(lead=[[use("agents")], after_prompt, "done"])
    session = await family(cast)

    await session.run("lead")

    forked = cast["lead"].requests[2]
    assert [type(each).__name__ for each in forked.messages] == ["Prompt", "Reply", "ToolOutput", "Prompt"]
    page = (await session.call("agents", {"action": "read", "name": "agent-1"})).value
    assert [each["text"] for each in page["messages"]] == ["go on", "forked"]


async def test_files_are_read_under_the_parents_policy(family, tmp_path):
    (tmp_path / "a.txt").write_text("alpha")
    (tmp_path / "b.secret").write_text("beta")
    policy = {"default": "allow", "deny": ["read(*.secret)"]}
    session = await family(Cast(see=[echo]), {"extends": "coding", "plugins": {"subagents": True, "policy": policy}})

    shown = await session.call("agent", {"message": "see", "files": ["a.txt"]})
    refused = await session.call("agent", {"message": "see", "files": ["b.secret"]})

    assert "alpha" in shown.value["report"]
    assert code(refused) == "DENIED"
    assert await states(session) == {"agent-1": "done"}


async def test_a_background_child_tells_its_parent_once(family, gates):
    cast = Cast(
        lead=[[use("agent", {"message": "slow", "background": True})], "started", "seen"], slow=[waits("a"), "x"]
    )
    session = await family(cast)
    await session.run("lead")
    await gates.entered("a")

    gates.open("a")
    await eventually(session.log.notices)
    await session.run("and now?")

    assert sum("has ended: succeeded" in text for text in prompts(cast["lead"].requests[-1])) == 1


async def test_later_messages_wait_their_turn_and_one_for_now_does_not(family, gates):
    cast = Cast(slow=[waits("a"), echo, echo, echo])
    session = await family(cast)
    first = await session.call("agent", {"message": "slow", "name": "kid", "background": True})
    await gates.entered("a")
    sent = [
        await session.call("agent_message", {"name": "kid", "message": text, "now": text == "now", "background": True})
        for text in ("second", "third", "now")
    ]
    assert len(cast["slow"].requests) == 1

    gates.open("a")

    assert [await report_of(session, each) for each in (first, *sent[:2])] == ["now", "second", "third"]
    await report_of(session, sent[2])
    assert prompts(cast["slow"].requests[-1]) == ["slow", "now", "second", "third"]


async def test_a_message_for_now_that_comes_during_the_last_request_is_still_answered(family):
    class Slow(Cast):
        async def reply(self, request, on_text):
            asked.set()
            await may_answer.wait()
            return await super().reply(request, on_text)

    asked, may_answer = asyncio.Event(), asyncio.Event()
    session = await family(Slow(slow=["first", echo]))
    await session.call("agent", {"message": "slow", "name": "kid", "background": True})
    await asked.wait()
    late = await session.call("agent_message", {"name": "kid", "message": "late", "now": True, "background": True})

    may_answer.set()

    assert await report_of(session, late) == "late"


async def test_stop_reaches_grandchildren_and_queued_messages_and_resume_goes_on(family, gates):
    cast = Cast(mid=[[use("agent", {"message": "leaf", "background": True}), *waits("m")], echo], leaf=[waits("l")])
    session = await family(cast)
    await session.call("agent", {"message": "mid", "name": "kid", "background": True})
    await session.call("agent_message", {"name": "kid", "message": "never", "background": True})
    await gates.entered("m")
    await gates.entered("l")

    stopped = await session.call("agents", {"action": "stop", "name": "kid"})

    assert stopped.value["state"] == "stopped"
    assert {state for (state,) in session.host.store.read("SELECT state FROM bus_requests")} == {"cancelled"}
    assert "has ended: cancelled" in (await session.call("agent_message", {"name": "kid"})).value["report"]
    assert "never" not in prompts(cast["mid"].requests[-1])
    assert sorted(gates.started) == ["l", "m"]


async def test_cancelling_a_queued_message_leaves_the_current_work_alone(family, gates):
    session = await family(Cast(slow=[waits("a"), echo]))
    first = await session.call("agent", {"message": "slow", "name": "kid", "background": True})
    await gates.entered("a")
    queued = await session.call("agent_message", {"name": "kid", "message": "no", "now": True, "background": True})

    await session.call("job_kill", {"job_id": queued.job_id})
    await session.call("job_wait", {"job_id": queued.job_id})
    gates.open("a")

    assert await report_of(session, first) == "a done"


async def test_a_child_whose_work_cannot_be_stopped_is_not_called_cancelled(family):
    entered, released = threading.Event(), threading.Event()

    @handler
    def stubborn() -> None:
        entered.set()
        released.wait()

    session = await family(Cast(go=[[use("stubborn")]]), preset({"grace_seconds": 0.2}), [plugin(stubborn)])
    await session.call("agent", {"message": "go", "name": "kid", "background": True})
    await eventually(entered.is_set)

    result = await session.call("agents", {"action": "stop", "name": "kid"})
    released.set()

    assert code(result) == "CANCELLATION_UNCONFIRMED"


async def test_a_shutdown_lets_go_of_the_childs_work_and_cancels_none_of_it(open_session):
    gates = Gates(idempotent=True)
    cast = Cast(lead=[[use("agent", {"message": "slow"})], echo], slow=[waits("a"), echo])
    session = await open_session(preset(), plugins=[gates.plugin], session="main")
    turn = asyncio.create_task(session.run("lead", model=cast))
    await gates.entered("a")

    await session.host.close()
    with pytest.raises(Postponed):
        await turn
    gates.open("a")
    answer = await (await open_session(preset(), plugins=[gates.plugin], session="main")).resume(model=cast)

    assert loads(answer.text)["report"] == "a done"
    assert len(cast["slow"].requests) == 2


async def test_a_failed_child_names_the_cause_and_can_be_resumed(family):
    session = await family(Cast(go=[]))

    failed = await session.call("agent", {"message": "go", "name": "kid"})

    assert code(failed) == "MODEL_FAILED"
    assert "kid" in failed.error.message
    assert await states(session) == {"kid": "failed"}
    await session.models(Cast(go=["mended"]))
    assert (await session.call("agent_message", {"name": "kid"})).value["report"] == "mended"


async def test_names_are_unique_and_private_to_their_parent(family):
    session = await family(Cast(go=["done"]))
    made = [await session.call("agent", {"message": None, "name": name}) for name in ("a", "agent-3", None, "a")]
    other = await session.host.session("other")

    assert [code(each) for each in made] == [None, None, None, "NAME_TAKEN"]
    assert code(await session.call("agents", {"action": "rename", "name": "a", "new_name": "agent-3"})) == "NAME_TAKEN"
    assert (await session.call("agents", {"action": "rename", "name": "a", "new_name": "审稿"})).ok
    assert await states(session) == dict.fromkeys(["审稿", "agent-3", "agent-4"], "idle")
    assert code(await other.call("agents", {"action": "read", "name": made[0].value["session"]})) == "NOT_FOUND"
    assert len(session.host.store.read("SELECT 1 FROM sessions")) == 5


@pytest.mark.parametrize(
    ("arguments", "expected", "words"),
    [
        ({"message": " "}, "INVALID_INPUT", "empty"),
        ({"name": "a\nb"}, "INVALID_INPUT", "printable"),
        ({"name": " "}, "INVALID_INPUT", "no space"),
        ({"node": "big"}, "INVALID_INPUT", "no node 'big'"),
        ({"tools": ["gatd"]}, "DENIED", "gated"),
        ({"model": "gpt"}, "CONFIGURATION", "PROVIDER:NAME"),
        ({"files": ["a"] * 21}, "INVALID_INPUT", "at most 20"),
        ({"message": None, "background": True}, "INVALID_INPUT", "message"),
    ],
)
async def test_bad_input_is_named_and_leaves_no_child(family, arguments, expected, words):
    session = await family(Cast())

    result = await session.call("agent", {"message": "go"} | arguments)

    assert (code(result), words in result.error.message) == (expected, True), result
    assert len(session.host.store.read("SELECT 1 FROM sessions")) == 1


async def test_a_resume_with_nothing_to_do_passes_off_no_report_as_new(family):
    session = await family(Cast(go=["done"]))
    await session.call("agent", {"message": None, "name": "kid"})

    idle = await session.call("agent_message", {"name": "kid"})
    fresh = await session.call("agent_message", {"name": "kid", "message": "go"})
    await asyncio.sleep(0.002)  # Times have milliseconds.
    again = await session.call("agent_message", {"name": "kid"})

    assert code(idle) == "INVALID_INPUT"
    assert [(each.value["report"], each.value.get("replayed")) for each in (fresh, again)] == [
        ("done", None),
        ("done", True),
    ]


async def test_a_session_is_deleted_with_its_descendants_but_not_while_one_works(family, gates):
    cast = Cast(mid=[[use("agent", {"message": "leaf"})], "ok"], leaf=["ok", waits("a"), "ok"], go=["ok"])
    session = await family(cast)
    store = session.host.store
    mid = (await session.call("agent", {"message": "mid"})).value["session"]
    kept = (await session.call("agent", {"message": "go"})).value["session"]
    leaf = await session.host.session(store.read("SELECT id FROM sessions ORDER BY number")[2][0])
    turn = asyncio.create_task(leaf.run("more", model=cast))
    await gates.entered("a")

    with pytest.raises(HostbusError, match="cannot be deleted"):
        await delete_session(store, "main")
    assert len(store.read("SELECT 1 FROM sessions")) == 4
    gates.open("a")
    assert (await turn).text == "ok"

    await delete_session(store, mid)
    assert {each for (each,) in store.read("SELECT id FROM sessions")} == {"main", kept}
    await delete_session(store, "main")
    assert not store.read("SELECT 1 FROM sessions UNION SELECT 1 FROM subagents UNION SELECT 1 FROM messages")


async def test_a_child_that_waits_for_its_model_keeps_its_parent_from_being_deleted(family):
    asked = asyncio.Event()

    class Slow:
        async def reply(self, request, on_text):
            asked.set()
            await asyncio.Event().wait()

    session = await family(Slow())
    child = await session.host.session((await session.call("agent", {"message": None})).value["session"])
    turn = asyncio.create_task(child.run("go", model=Slow()))
    await asked.wait()

    with pytest.raises(HostbusError, match="subagents is at work"):
        await delete_session(session.host.store, "main")
    turn.cancel()
    await asyncio.wait([turn])


async def test_a_deleted_child_ends_the_job_that_was_kept_for_it(open_session):
    gates, cast = Gates(idempotent=True), Cast(slow=[waits("a")])
    session = await open_session(preset(), plugins=[gates.plugin], session="main")
    await session.models(cast)
    started = await session.call("agent", {"message": "slow", "background": True})
    await gates.entered("a")
    await session.host.close()
    session = await open_session(preset(), plugins=[gates.plugin], session="main")
    await session.models(cast)
    await delete_session(session.host.store, (await session.call("agents")).value["agents"][0]["session"])

    gates.open("a")
    ended = await session.call("job_wait", {"job_id": started.job_id})

    assert (ended.value["error"], gates.started) == ("NOT_FOUND", ["a"])


async def test_fifty_children_work_at_once_and_the_next_is_refused(family, gates):
    def wait_as_named(request):
        return waits(echo(request).split()[1])

    cast = Cast(lead=[[use("agent", {"message": f"kid {n}"}) for n in range(51)], "done"], kid=[wait_as_named, echo])
    session = await family(cast)
    turn = asyncio.create_task(session.run("lead"))

    await eventually(lambda: len(gates.started) == 50)
    gates.open(*gates.started)
    await turn

    outputs = [each for each in cast["lead"].requests[-1].messages if isinstance(each, ToolOutput)]
    assert {loads(each.text)["report"] for each in outputs if each.ok} == {f"{name} done" for name in gates.started}
    assert ["AGENT_LIMIT" in each.text for each in outputs if not each.ok] == [True]


async def test_fifty_children_with_children_of_their_own_share_one_slot(family, gates):
    gates.open("a")
    cast = Cast(mid=[[use("agent", {"message": "leaf"})], echo], leaf=[waits("a"), echo])
    session = await family(cast, preset({"concurrency": 1}))

    async with asyncio.timeout(60):
        results = await asyncio.gather(*(session.call("agent", {"message": "mid"}) for _ in range(50)))

    assert {loads(each.value["report"])["report"] for each in results} == {"a done"}
    assert len(gates.started) == 50
