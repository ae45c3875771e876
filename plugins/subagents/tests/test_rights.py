"""A child never has more rights than its parent, by any route."""

import asyncio
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hostbus
import hostbus_agent
from hostbus import Deny, ModelError, Postponed, Reply, Usage
from hostbus_approvals import decide, waiting
from hostbus_bus import Context, handler
from hostbus_script import use
from kit import code, plugin, request, send

from .cast import SECRET, Cast, echo, preset, redacting


@pytest.fixture
def marks():
    return []


@pytest.fixture
def family(open_session, marks):
    @handler
    async def mark() -> None:
        marks.append("ran")

    @handler
    async def relay(ctx: Context) -> str | None:
        return code(await ctx.call("mark"))

    async def open_one(cast, settings=None, session="main"):
        opened = await open_session(settings or preset(), plugins=[plugin(mark, relay)], session=session)
        await opened.models(cast)
        return opened

    return open_one


def costly(tokens, *uses):
    return Reply(text="spent", uses=uses, usage=Usage(1, tokens - 1, 1))


async def test_a_tool_that_was_not_given_is_hidden_and_refused_by_every_route(family, marks):
    tries = [use("mark"), use("relay"), use("execution_bus", request("r", "mark")), use("agent", {"message": "leaf"})]
    cast = Cast(kid=[tries, "done"], leaf=[[use("mark")], echo])
    session = await family(cast)

    made = await session.call("agent", {"message": "kid", "tools": ["rel*", "execution_bus", "agent"]})

    assert ["DENIED" in each.text for each in cast["kid"].requests[-1].messages[-4:]] == [True] * 4
    assert "mark" not in {tool.name for each in ("kid", "leaf") for tool in cast[each].requests[0].tools}
    alone = await family(cast, session=made.value["session"])  # As `hostbus resume CHILD` opens it.
    assert code(await alone.call("mark")) == code(await send(alone, request("s", "mark"))) == "DENIED"
    assert code(await alone.call("agent", {"message": "leaf", "tools": ["mark"]})) == "DENIED"
    assert not marks
    assert (await (await family(cast, session="other")).call("mark")).ok


@settings(max_examples=40)
@given(st.lists(st.none() | st.sets(st.sampled_from(["a", "b", "c", "*", "[ab]"])), min_size=2, max_size=3))
def test_no_chain_of_requests_widens_rights(chain):
    def named(name):
        async def run() -> None: ...

        return hostbus.tool(name=name)(run)

    async def usable(session):
        return {name for name in "abc" if (await session.call(name)).ok}

    async def descend(path):
        async with hostbus.open_host(path, home=path.parent, plugins=[plugin(*map(named, "abc"))]) as host:
            parent = await host.session()
            for tools in chain:
                await parent.models(Cast())
                made = await parent.call(
                    "agent", {"message": None, "tools": None if tools is None else [*tools, "agent"]}
                )
                if made.ok:
                    child = await host.session(made.value["session"])
                    assert await usable(child) <= await usable(parent)
                    parent = child
                else:
                    assert code(made) == "DENIED"

    with tempfile.TemporaryDirectory() as folder:
        path = hostbus.home_folder(folder) / "p.yaml"
        path.write_text("{store: memory, plugins: {bus: true, subagents: true}}")
        asyncio.run(descend(path))


@pytest.mark.parametrize("tools", [(), ("agent",), ("vault",)], ids=["all", "reports", "its call"])
async def test_a_later_policy_holds_for_a_transcript_even_where_it_is_cut(open_session, tools):
    @handler
    async def vault() -> str:
        return f"{SECRET} {'x' * 975}{SECRET}"

    steps = [[use("vault"), use("execution_bus", request("r", "vault"))], "ok"]
    before = await open_session(preset(), plugins=[plugin(vault)], session="main")
    await before.models(Cast(kid=steps))
    await before.call("agent", {"message": "kid", "name": "kid"})
    session = await open_session(preset(), plugins=[plugin(vault), redacting(*tools)], session="main")

    old, new = [str((await each.call("agents", {"action": "read", "name": "kid"})).value) for each in (before, session)]

    assert ("hunter" in old, "hunter" in new, "[gone]" in new) == (True, False, True)


async def test_a_report_that_is_withheld_from_agent_is_withheld_on_every_route(open_session):
    async def withhold(call):
        return Deny("it is confidential") if call.tool == "agent" and call.arguments["role"] == "Audit." else None

    session = await open_session(preset(), plugins=[plugin(post_execute=withhold)], session="main")
    await session.models(Cast(kid=[SECRET, SECRET]))
    calls = [
        ("agent", {"message": "kid", "role": "Audit."}),
        ("agent_message", {}),
        ("agent_message", {"message": "again"}),
        ("agents", {"action": "read"}),
    ]

    shown = [str(await session.call(tool, {"name": "kid", **arguments})) for tool, arguments in calls]

    assert [(SECRET in each, "confidential" in each) for each in shown] == [(False, True)] * 4


async def test_depth_is_bounded(family):
    cast = Cast(deeper=[[use("agent", {"message": "deeper"})], echo])
    session = await family(cast, preset(depth_limit=2))

    answer = await session.run("deeper")

    assert "at most 2 deep" in answer.text
    assert len(session.host.store.read("SELECT 1 FROM subagents")) == 2
    assert ["agent" in {tool.name for tool in each.tools} for each in cast["deeper"].requests[:3]] == [
        True,
        True,
        False,
    ]


async def test_a_grandchild_spends_its_parents_tokens_and_a_direct_resume_does_not_reset_them(family):
    spawn = use("agent", {"message": "leaf", "token_limit": 10**9})
    cast = Cast(mid=[costly(10, spawn), "never"], leaf=[costly(45, use("mark"))] * 9)
    session = await family(cast)

    result = await session.call("agent", {"message": "mid", "token_limit": 100})

    (listed,) = (await session.call("agents")).value["agents"]
    assert (code(result), listed["tokens"], len(cast["leaf"].requests)) == ("TOKEN_LIMIT", 100, 2)
    with pytest.raises(ModelError, match="100 tokens"):
        await (await family(cast, session=listed["session"])).resume()
    assert len(cast["mid"].requests) == 1


async def test_a_childs_tokens_and_side_questions_count_against_its_parents_budget(open_session):
    @hostbus.tool
    async def ponder(call: hostbus.Call) -> None:
        await hostbus_agent.ask(call.session, hostbus.ModelRequest("", [hostbus.Prompt("aside")], []))

    spawn = use("agent", {"message": "kid"})
    cast = Cast(lead=[costly(40, spawn), "done"], kid=[costly(10, use("ponder"))] * 9, aside=[costly(20)])
    session = await open_session(preset() | {"token_budget": 100}, plugins=[plugin(ponder)])

    with pytest.raises(ModelError, match="after 100 tokens"):
        await session.run("lead", model=cast)

    assert [len(cast[name].requests) for name in ("lead", "kid", "aside")] == [1, 2, 2]
    assert "'tokens': 60" in str((await session.call("agents")).value)


async def test_a_child_cannot_be_given_more_than_the_presets_token_limit(family):
    session = await family(Cast(go=[costly(60, use("mark"))] * 9), preset(token_limit=100))

    result = await session.call("agent", {"message": "go", "token_limit": 10**9})

    assert "120 tokens, and its `token_limit` is 100" in result.error.message


async def test_a_model_needs_approval_to_choose_an_unlisted_model(family, tmp_path):
    listed, other = (f"script:{tmp_path / name}" for name in ("listed", "other"))
    for name in ("listed", "other"):
        (tmp_path / name).write_text(f"- text: from {name}")
    settings = preset(models=[listed])
    settings["plugins"]["approvals"] = {"terminal": False}
    steps = [[use("agent", {"message": "go", "model": model})] for model in (listed, other)]
    session = await family(Cast(lead=steps), settings)

    with pytest.raises(Postponed, match="other is neither"):
        await session.run("lead")

    assert len(await waiting(session.host.store)) == 1
    assert (await session.call("agent", {"message": "go", "model": other})).value["report"] == "from other"
    session.serves_a_model = True  # As under `hostbus mcp`.
    assert code(await session.call("agent", {"message": "again", "model": other})) == "APPROVAL_REQUIRED"


async def test_a_background_childs_approval_reaches_the_parent_and_a_stop_withdraws_the_call(family, marks):
    settings = preset()
    settings["plugins"] |= {"approvals": {"terminal": False}, "policy": {"default": "allow", "ask": ["mark"]}}
    session = await family(Cast(kid=[[use("mark")], echo]), settings)

    started = await session.call("agent", {"message": "kid", "name": "kid", "background": True})
    paused = await session.call("job_wait", {"job_id": started.job_id})

    assert code(paused) == "APPROVAL_REQUIRED"
    assert "hostbus resume main" in session.log.notices()[0]["text"]
    assert (await session.call("agents")).value["agents"][0]["state"] == "waiting"
    assert (await session.call("agents", {"action": "stop", "name": "kid"})).value["state"] == "stopped"
    assert "CANCELLED" in (await session.call("agent_message", {"name": "kid"})).value["report"]
    assert not marks


@pytest.mark.parametrize("approved", [False, True])
@pytest.mark.parametrize("how", ["agents", "job_kill"])
async def test_a_stop_withdraws_the_requests_of_a_child_and_its_own_and_no_others(family, marks, how, approved):
    settings = preset()
    settings["plugins"] |= {"approvals": {"terminal": False}, "policy": {"default": "allow", "ask": ["mark"]}}
    cast = Cast(kid=[[use("mark"), use("agent", {"message": "leaf"})], [use("mark")], echo], leaf=[[use("mark")]])
    session = await family(cast, settings)
    store = session.host.store
    await session.call("agent", {"message": "kid", "name": "kid"}, key="k")
    await session.call("mark")
    *theirs, own = await waiting(store)
    for each in theirs if approved else ():
        await decide(store, each.id, True)

    await session.call(how, {"action": "stop", "name": "kid"} if how == "agents" else {"job_id": "k"})
    await session.call("job_wait", {"job_id": "k"})

    assert (len(theirs), await waiting(store)) == (2, [own])
    assert (code(await session.call("agent_message", {"name": "kid"})), marks) == ("APPROVAL_REQUIRED", [])
