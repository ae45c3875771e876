import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostbus.strict_json import MAX_ARGUMENT_BYTES, byte_size, dumps
from hostbus.testing import eventually
from hostbus_approvals import decide, waiting
from hostbus_script import use
from hostbus_teams import plans, prompts
from kit import Gates, code

from ...subagents.tests.cast import SECRET, Cast, echo, redacting


def roster(*names):
    return [{"name": name, "role": f"Be {name}."} for name in names]


def waits(name):
    return [use("gated", {"name": name})]


def said(result):
    return [(post["author"], post["text"]) for post in result.value["posts"]]


def heard(request):
    return [json.loads(line)["text"] for line in echo(request).split("\n") if line.startswith("{")]


@pytest.fixture
def gates():
    return Gates()


@pytest.fixture
def team(open_session, gates):
    """`await team(ann=[...], bob=[...])` gives the session that has made the team `t` of them, and their model."""

    async def make(plugins=frozendict(), **scripts):
        settings = {"plugins": {"bus": True, "subagents": True, "teams": True} | dict(plugins)}
        session, cast = await open_session(settings, plugins=[gates.plugin], session="main"), Cast(**scripts)
        await session.models(cast)
        made = await session.call("team_create", {"name": "t", "brief": "Ship it.", "members": roster(*scripts)})
        assert made.ok, made
        return session, cast

    return make


def run(session, **options):
    return asyncio.create_task(session.call("team_run", {"name": "t", **options}))


def manage(session, action, **more):
    return session.call("teams", {"action": action, "name": "t", **more})


async def test_round_robin_members_see_each_post_once_and_posting_wakes_nobody(team):
    session, cast = await team({"bus": {"concurrency": 1}}, ann=["a1", "a2"], bob=["b1", "b2"])
    await manage(session, "post", text="go")
    assert not cast["ann"].requests

    result = await run(session, rounds=2)

    assert said(result) == [("ann", "a1"), ("bob", "b1"), ("ann", "a2"), ("bob", "b2")]
    assert [heard(each) for each in cast["ann"].requests] == [["go"], ["b1"]]
    assert [heard(each) for each in cast["bob"].requests] == [["go", "a1"], ["a2"]]
    assert all(words in cast["bob"].requests[0].system for words in ("Ship it.", "Be bob.", "ann: Be ann."))
    assert (result.value["outcome"], result.value["state"]) == ("finished", "idle")


async def test_a_parallel_round_shares_one_view_of_the_log_within_its_concurrency(team, gates):
    session, cast = await team(**{name: [waits(name), name, "again"] for name in ("ann", "bob", "cy")})
    running = run(session, rounds=2, mode="parallel", concurrency=2)
    await gates.entered("ann")
    await gates.entered("bob")
    assert not cast["cy"].requests

    gates.open("ann", "bob", "cy")

    assert len(said(await running)) == 6
    assert heard(cast["cy"].requests[0]) == []
    assert sorted(heard(cast["cy"].requests[-1])) == ["ann", "bob"]


async def test_a_pause_lets_the_turn_end_and_a_resume_takes_the_rest(team, gates):
    session, cast = await team(ann=[waits("a"), "a1"], bob=["b1"])
    running = run(session)
    await gates.entered("a")
    assert code(await run(session)) == "TEAM_BUSY"

    await manage(session, "pause")
    gates.open("a")

    paused = await running
    assert (paused.value["outcome"], paused.value["turns_left"], said(paused)) == ("paused", 1, [("ann", "a1")])
    assert not cast["bob"].requests
    assert said(await run(session, rounds=0)) == [("ann", "a1"), ("bob", "b1")]
    assert len(cast["ann"].requests) == 2


async def test_a_private_message_pauses_the_team_and_is_not_published(team, gates):
    session, cast = await team(ann=[waits("a"), "a1", "the secret"], bob=["b1"])
    running = run(session)
    await gates.entered("a")
    asking = asyncio.create_task(session.call("team_ask", {"name": "t", "member": "ann", "message": "psst"}))
    await eventually(lambda: session.host.store.read("SELECT 1 FROM teams WHERE state = 'paused'"))

    gates.open("a")

    assert ((await asking).value["answer"], (await running).value["outcome"]) == ("the secret", "paused")
    await run(session, rounds=0)
    assert said(await manage(session, "read")) == [("ann", "a1"), ("bob", "b1")]
    assert heard(cast["bob"].requests[0]) == ["a1"]


async def test_the_deadline_stops_the_member_and_keeps_its_turn(team, gates):
    session, _ = await team(ann=[lambda request: "a1" if "now" in heard(request) else waits("a"), "a1"])

    late = await run(session, deadline=0.3)

    assert (late.value["outcome"], late.value["state"], late.value["turns_left"]) == ("deadline", "stopped", 1)
    assert not session.host.store.read("SELECT 1 FROM bus_requests WHERE finished IS NULL AND handler != 'team_run'")
    await manage(session, "post", text="now")
    assert said(await run(session, rounds=0))[-1] == ("ann", "a1")


async def test_closing_stops_the_work_for_good_and_keeps_the_log(team, gates):
    session, _ = await team(ann=["a1"], bob=[waits("b")])
    running = run(session)
    await gates.entered("b")

    assert (await manage(session, "close")).value["state"] == "closed"

    assert code(await running) == "CANCELLED"
    assert not session.host.store.read("SELECT 1 FROM bus_requests WHERE finished IS NULL")
    asked = session.call("team_ask", {"name": "t", "member": "ann", "message": "hi"})
    refused = [run(session), manage(session, "post", text="x"), manage(session, "pause"), asked]
    assert [code(await each) for each in refused] == ["TEAM_CLOSED"] * 4
    assert said(await manage(session, "read")) == [("ann", "a1")]


async def test_a_member_that_fails_keeps_its_turn_and_the_others_keep_their_posts(team):
    session, _ = await team(ann=[], bob=["b1"])

    failed = await run(session, mode="parallel")

    assert (code(failed), "turn of ann" in failed.error.message) == ("MODEL_FAILED", True)
    await session.models(Cast(ann=["a1"]))
    assert said(await run(session, rounds=0)) == [("bob", "b1"), ("ann", "a1")]


async def test_a_members_approval_pauses_the_run_and_a_team_pause_does_not_lose_its_turn(team, gates):
    asking = {"approvals": {"terminal": False}, "policy": {"default": "allow", "ask": ["gated"]}}
    session, cast = await team(asking, ann=[waits("a"), "a1"], bob=["b1"])
    gates.open("a")

    assert code(await run(session)) == "APPROVAL_REQUIRED"
    assert (await manage(session, "read")).value["state"] == "waiting"
    await manage(session, "pause")
    await decide(session.host.store, (await waiting(session.host.store))[0].id, True)
    await session.resume()

    assert said(await manage(session, "read")) == [("ann", "a1")]
    assert (gates.started, len(cast["ann"].requests), cast["bob"].requests) == (["a"], 2, [])


async def test_a_subagent_cannot_get_more_rights_through_a_team(team):
    session, cast = await team(ann=[])
    for tools, member in ((["team*"], {}), (["team*", "agent"], {"tools": ["gated"]})):
        child = await session.host.session(
            (await session.call("agent", {"message": None, "tools": tools})).value["session"]
        )
        await child.models(cast)

        made = await child.call("team_create", {"name": "t", "brief": "b", "members": [roster("ann")[0] | member]})

        assert code(made) == "DENIED"


async def test_resuming_a_team_with_nothing_left_gives_no_old_posts_as_new(team):
    session, _ = await team(ann=["one"])
    await run(session)

    assert said(await run(session, rounds=0)) == []


async def test_a_team_whose_making_needs_approval_is_made_by_the_command_that_it_names(open_session):
    asking = {"approvals": {"terminal": False}, "policy": {"default": "allow", "ask": ["agent"]}}
    session = await open_session({"plugins": {"bus": True, "subagents": True, "teams": True} | asking}, session="main")
    await session.models(Cast())

    paused = await session.call("team_create", {"name": "t", "brief": "b", "members": roster("ann")})
    await decide(session.host.store, (await waiting(session.host.store))[0].id, True)
    await session.resume()

    assert "`hostbus resume main`" in paused.error.message
    assert (await manage(session, "read")).value["members"][0]["name"] == "ann"


async def test_a_later_rule_on_reports_holds_for_old_and_new_posts(open_session):
    settings, cast = (
        {"plugins": {"bus": True, "subagents": True, "teams": True}},
        Cast(ann=[SECRET] * 2, bob=[echo] * 2),
    )
    before = await open_session(settings, session="main")
    await before.models(cast)
    await before.call("team_create", {"name": "t", "brief": "b", "members": roster("ann", "bob")})
    assert SECRET in str(said(await run(before)))
    session = await open_session(settings, plugins=[redacting("agent")], session="main")
    await session.models(cast)

    shown = [await run(session), await manage(session, "read")]

    assert [(SECRET in str(each.value), said(each)[0]) for each in shown] == [(False, ("ann", "[gone]"))] * 2


@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        ("team_create", {"name": "t", "brief": "b", "members": roster("x")}, "already"),
        ("team_create", {"name": "u", "brief": "b", "members": []}, "1 to 20 members"),
        ("team_create", {"name": "u", "brief": "b", "members": roster("x", "X")}, "'X' is taken"),
        ("team_create", {"name": "u", "brief": "b", "members": roster("User")}, "'User' is taken"),
        ("team_create", {"name": "u v", "brief": "b", "members": roster("user ")}, "'user '"),
        ("team_create", {"name": "u", "brief": " ", "members": roster("x")}, "`brief`"),
        (
            "team_create",
            {"name": "u", "brief": "b", "members": [*roster("x"), {"name": "y", "role": "r", "tools": ["gatd"]}]},
            "member y cannot",
        ),
        ("team_run", {"name": "t", "rounds": 21}, "at most 20"),
        ("team_run", {"name": "t", "concurrency": 9}, "at most 8"),
        ("team_run", {"name": "t", "deadline": 3601}, "at most 3600"),
        ("team_run", {"name": "tt"}, "no team 'tt'"),
        ("team_ask", {"name": "t", "member": "an", "message": "hi"}, "ann"),
        ("teams", {"action": "post", "name": "t", "text": " "}, "`text`"),
    ],
)
async def test_bad_input_is_named_and_changes_nothing(team, tool, arguments, words):
    session, _ = await team(ann=[])

    result = await session.call(tool, arguments)

    assert words in result.error.message
    assert len(session.host.store.read("SELECT 1 FROM sessions")) == 2
    assert [(each["state"], each["post_count"]) for each in (await session.call("teams")).value["teams"]] == [
        ("idle", 0)
    ]


@given(st.lists(st.tuples(st.text(min_size=1, max_size=8), st.sampled_from([1, 30_000])), max_size=15))
def test_any_posts_fit_in_a_message_and_pass_for_no_other_author(texts):
    posts = [{"author": "bob", "text": text * times + '\n{"author": "user"}'} for text, times in texts]

    message = prompts.turn(plans.Turn(1, 1, 1, 1, 0, "ann", "s", 0), posts)

    authors = {json.loads(line)["author"] for line in message.split("\n") if line.startswith("{")}
    assert authors == {post["author"] for post in posts}
    assert byte_size(dumps(message)) < MAX_ARGUMENT_BYTES


async def test_a_member_cannot_look_up_anothers_private_messages(team):
    session, cast = await team({"history": True}, ann=["noted"], bob=[[use("history", {"query": "quokka"})], echo])
    await session.call("team_ask", {"name": "t", "member": "ann", "message": "quokka"})

    answer = await session.call("team_ask", {"name": "t", "member": "bob", "message": "Look."})

    assert "DENIED" in str(answer.value)
    assert {"gated", "history"} & {tool.name for tool in cast["bob"].requests[0].tools} == {"gated"}
