"""Schedulers on a real store, told what time it is."""

import asyncio
import json
import re
from contextlib import AsyncExitStack
from datetime import datetime
from types import SimpleNamespace

import pytest

import hostbus
from hostbus.testing import eventually
from hostbus_approvals import decide, waiting
from hostbus_schedules import person, records
from hostbus_schedules.entries import Entry
from hostbus_schedules.scheduler import Scheduler
from hostbus_script import ScriptedModel, use
from hostbus_web.testing import serve_console
from kit import code, plugin, request, send

MARK = "echo x >> marks.txt"
HOLD = f"{MARK}; until [ -e go ]; do sleep 0.02; done; echo released"
NOON = "2027-06-01T12:00Z"
ADD = {"cron": "@daily", "tool": "bash", "arguments": {"command": MARK}, "name": "n", "time_zone": "UTC"}


def at(text):
    return datetime.fromisoformat(text).timestamp()


class World:
    def __init__(self, home, workspace, stack):
        self.home, self.workspace, self.stack = home, workspace, stack
        self.preset, self.now = home / "scheduled.yaml", at(NOON)
        self.set_policy()

    def set_policy(self, **policy):
        plugins = {"workflows": True, "schedules": True, "subagents": True, "policy": policy}
        self.preset.write_text(json.dumps({"extends": "coding", "plugins": plugins}))

    async def scheduler(self):
        store = await self.stack.enter_async_context(hostbus.open_store(self.home))
        return await self.stack.enter_async_context(Scheduler(store))

    async def add(self, cron="* * * * *", tool="bash", **fields):
        entry = Entry(
            cron=cron, tool=tool, **{"arguments": {"command": MARK}, "name": "n", "time_zone": "UTC"} | fields
        )
        await person.add(self.session, person.prepared(self.session, entry))

    async def after(self, seconds, *schedulers):
        self.now += seconds
        await asyncio.gather(*(each.tick(self.now) for each in schedulers))
        for each in schedulers:
            await each.settled()

    async def change(self, action):
        await records.change(self.store, records.require(self.store, "n"), action)

    def firings(self, key="state"):
        found = records.firings(self.store, records.require(self.store, "n"))
        return [each[key] for each in sorted(found, key=lambda each: at(each["due"]))]

    @property
    def marks(self):
        path = self.workspace / "marks.txt"
        return len(path.read_text().split()) if path.exists() else 0


@pytest.fixture
async def world(open_session, hostbus_home, tmp_path, monkeypatch):
    async with AsyncExitStack() as stack:
        world = World(hostbus_home, tmp_path, stack)
        monkeypatch.setattr(records, "time", SimpleNamespace(time=lambda: world.now))
        world.session = await open_session(world.preset, session="asker")
        world.store = world.session.host.store
        yield world
        (tmp_path / "go").touch()


@pytest.mark.parametrize(("day", "due"), [("2027-03-28", "03:00+02:00"), ("2027-10-31", "02:30+02:00")])
async def test_two_schedulers_run_it_once_on_a_day_when_the_clocks_change(world, day, due):
    world.now = at(f"{day}T00:00+02:00")
    await world.add("30 2 * * *", time_zone="Europe/Berlin")
    first, second = await world.scheduler(), await world.scheduler()

    for _ in range(24 * 60):
        await world.after(60, first, second)

    assert (world.marks, world.firings(), world.firings("due")) == (1, ["succeeded"], [f"{day}T{due}"])


@pytest.mark.parametrize(("missed", "states"), [("run", ["missed", "succeeded"]), ("skip", ["missed"])])
async def test_a_year_of_downtime_is_made_up_for_once_or_not_at_all(world, missed, states):
    await world.add("*/5 * * * *", missed=missed)
    scheduler = await world.scheduler()

    await world.after(365 * 86400 + 61, scheduler)
    assert (world.firings(), world.marks) == (states, len(states) - 1)
    await world.after(240 + 59, scheduler)
    assert world.firings() == [*states, "succeeded"]


@pytest.mark.parametrize("background", [False, True])
async def test_a_firing_is_skipped_while_the_last_has_not_ended(world, background):
    await world.add(arguments={"command": HOLD, "background": background})
    first, second = await world.scheduler(), await world.scheduler()
    await first.tick(world.now + 60)
    await eventually(lambda: world.marks)

    await world.after(120, second)
    (world.workspace / "go").touch()
    await first.settled()
    await world.after(60, second)

    assert (world.firings(), world.marks) == (["succeeded", "skipped", "succeeded"], 2)
    assert "released" in world.firings("report")[0]


async def test_downtime_is_made_up_for_after_the_firing_that_it_cut_off(world):
    await world.add(arguments={"command": HOLD})
    async with hostbus.open_store(world.home) as store, Scheduler(store) as stopped:
        await stopped.tick(world.now + 60)
        await eventually(lambda: world.marks)
    scheduler = await world.scheduler()

    for seconds in (600, 601, 660):
        await scheduler.tick(world.now + seconds)
    assert world.firings() == ["running", "missed", "queued", "skipped"]
    (world.workspace / "go").touch()
    await scheduler.settled()
    await world.after(661, scheduler)

    assert (world.firings(), world.marks) == (["succeeded", "missed", "succeeded", "skipped"], 2)


async def test_a_recurring_agent_has_the_model_of_the_session_that_asked(world):
    (world.workspace / "replies.yaml").write_text("- text: all is well")
    await world.session.run("hello", model=f"script:{world.workspace / 'replies.yaml'}")
    await world.add(tool="agent", arguments={"message": "Look"})
    scheduler = await world.scheduler()

    await world.after(60, scheduler)
    await world.after(60, scheduler)

    assert [json.loads(report)["report"] for report in world.firings("report")] == ["all is well"] * 2


@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        ("agent", {"message": "Go"}, "has no model"),
        ("agent", {"message": "Go", "node": "big"}, "has no model"),
        ("agent", {"message": "Go", "model": "script:a", "name": "scout"}, "only one firing"),
        ("workflow", {"source": "steps: {a: {agent: Go}}"}, "has no model"),
        ("workflow", {"source": "steps: {a: {agent: Go, with: {model: 'script:a', name: b}}}"}, "only one firing"),
    ],
)
async def test_an_agent_that_could_not_recur_is_refused(world, tool, arguments, words):
    with pytest.raises(hostbus.Invalid, match=words):
        await world.add(tool=tool, arguments=arguments)
    result = await world.session.call("schedule_add", ADD | {"tool": tool, "arguments": arguments})

    assert words in result.error.message
    assert await waiting(world.store) == []


async def test_a_pause_is_not_made_up_for_and_a_clock_set_back_repeats_nothing(world):
    await world.add()
    scheduler = await world.scheduler()
    await world.change("pause")
    await world.after(600, scheduler)
    await world.change("resume")
    await world.after(1, scheduler)
    assert world.firings() == []

    await world.after(60, scheduler)
    await world.after(-60, scheduler)
    await world.change("pause")
    await world.change("resume")
    await world.after(60, scheduler)
    assert world.marks == 1


async def test_only_the_newest_firings_are_kept(world, monkeypatch):
    monkeypatch.setattr(records, "KEPT_FIRINGS", 2)
    await world.add(tool="glob", arguments={"pattern": "*"})
    scheduler = await world.scheduler()
    for _ in range(4):
        await world.after(60, scheduler)

    assert [due[11:16] for due in world.firings("due")] == ["12:03", "12:04"]


async def test_each_firing_passes_the_policy_of_its_moment(world):
    await world.add(arguments={"command": f"{MARK}; test -e go"})
    scheduler = await world.scheduler()
    await world.after(60, scheduler)
    world.set_policy(deny=["bash(echo *)"])
    await world.after(60, scheduler)
    world.preset.write_text("extends: coding")
    await world.after(60, scheduler)
    world.preset.write_text("plugins: 7")
    await world.after(60, scheduler)

    assert (world.firings(), world.marks) == (["failed"] * 4, 1)
    for report, words in zip(world.firings("report"), ('"exit_code":1', "denies", "no longer", "yaml:1"), strict=True):
        assert words in report


@pytest.mark.parametrize("tool", ["bash", "workflow"])
@pytest.mark.parametrize("action", ["resume", "remove"])
async def test_a_firing_waits_for_its_approval_unless_its_schedule_goes(world, tool, action):
    steps = {"source": f"steps: {{a: {{run: '{MARK}'}}}}"}
    await world.add(tool=tool, arguments=steps if tool == "workflow" else {"command": MARK})
    world.set_policy(ask=["bash"])
    scheduler = await world.scheduler()
    await world.after(60, scheduler)
    await world.after(60, scheduler)
    assert (world.firings(), world.marks) == (["waiting", "skipped"], 0)

    (question,) = await waiting(world.store)
    await decide(world.store, question.id, True)
    await world.change(action)
    await world.after(1, scheduler)

    assert world.marks == (action == "resume")


async def test_a_workflow_is_scheduled_as_it_was_and_in_the_folder_of_that_time(world, tmp_path_factory):
    (world.workspace / "w.yaml").write_text(f"steps: {{a: {{run: '{MARK}'}}}}")
    await world.add(tool="workflow", arguments={"file_path": "w.yaml"})
    (world.workspace / "w.yaml").write_text("steps: {a: {run: exit 1}}")
    async with hostbus.open_host(world.preset, workspace=tmp_path_factory.mktemp("other")) as host:
        await host.session("asker")

    await world.after(60, await world.scheduler())

    assert (world.firings(), world.marks) == (["succeeded"], 1)
    assert hostbus.require_session(world.store, "asker")["workspace"] == str(host.workspace)


async def test_a_model_needs_approval_and_then_hears_of_the_result_once(world):
    model = ScriptedModel([[use("schedule_add", ADD | {"arguments": {"command": "echo $((6*7))"}})], "a", "b", "c"])
    with pytest.raises(hostbus.Postponed):
        await world.session.run("every day", model=model)
    (question,) = await waiting(world.store)
    assert records.every(world.store) == []
    assert "At 00:00 every day, UTC time" in question.preview
    assert "echo $((6*7))" in question.preview
    await decide(world.store, question.id, True)
    await world.session.resume()

    await world.after(86400, await world.scheduler(), await world.scheduler())
    await world.session.run("news?")
    await world.session.run("more?")

    (notice,) = [each.text for each in model.requests[-1].messages if "The schedule n" in each.text]
    assert "succeeded" in notice
    assert "42" in notice


async def test_no_route_adds_a_schedule_without_approval(world, open_session):
    @hostbus.tool
    async def nesting(call: hostbus.Call):
        return await call.call("schedule_add", ADD)

    steps = {"source": json.dumps({"steps": {"a": {"call": "schedule_add", "with": ADD}}})}
    world.set_policy(allow=["schedule_add"])
    session = await open_session(world.preset)
    session.host.tools.add(nesting)
    await world.add(tool="schedule_add", arguments=ADD | {"name": "child"}, name="parent")

    for result in (
        await session.call("schedule_add", ADD),
        await session.call("nesting"),
        await session.call("workflow", steps),
        await send(session, request("k", "workflow", **steps)),
    ):
        assert code(result) == "APPROVAL_REQUIRED"
    assert code(await send(session, request("j", "schedule_add", cron="@daily"))) == "UNKNOWN_HANDLER"
    await world.after(60, await world.scheduler())
    assert [(each["name"], records.summary(world.store, each)["last"]) for each in records.every(world.store)] == [
        ("parent", "waiting")
    ]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"tool": "workflow", "arguments": {"file_path": "w.yaml"}}, "as `source`"),
        ({"tool": "workflow", "arguments": {"source": "steps: {a: {run: x, needs: a}}"}}, "source:1: .*cycle"),
        ({"tool": "execution_bus"}, "name the handler"),
        ({"tool": "bsah"}, "no tool 'bsah'"),
        ({"arguments": {}}, "arguments.command: is required"),
        ({"name": "a b"}, "name: "),
        ({"cron": "daily"}, "not a cron line"),
    ],
)
async def test_nobody_is_asked_about_a_schedule_that_cannot_work(world, change, words):
    result = await world.session.call("schedule_add", ADD | change)

    assert code(result) == "INVALID_INPUT"
    assert re.search(words, result.error.message)
    assert await waiting(world.store) == []


async def test_a_model_may_stop_its_own_schedule_but_start_none_and_stop_no_other(world, open_session):
    await world.add()
    await world.after(60, await world.scheduler())
    other = await open_session(world.preset)

    async def do(session, action):
        return await session.call("schedules", {"action": action, "name": "n"})

    assert [each["name"] for each in (await other.call("schedules")).value["schedules"]] == ["n"]
    assert (await other.call("schedules", {"name": "n"})).ok
    assert (await do(other, "show")).value["firings"][0]["report"] is None
    assert "exit_code" in (await do(world.session, "show")).value["firings"][0]["report"]
    assert code(await do(other, "remove")) == "APPROVAL_REQUIRED"
    assert (await do(world.session, "pause")).ok
    assert code(await do(world.session, "resume")) == "APPROVAL_REQUIRED"
    assert (await do(world.session, "remove")).ok
    assert code(await do(world.session, "show")) == "NOT_FOUND"


async def test_the_preset_of_a_schedule_is_protected_from_other_sessions(world, open_session, tmp_path):
    (tmp_path / "own.yaml").write_text(f"extends: {world.preset}")
    world.session = await open_session(tmp_path / "own.yaml")
    await world.add()
    other = await open_session(world.preset)

    await other.call("bash", {"command": "echo 'plugins: {}' > own.yaml; touch ran"})

    assert (tmp_path / "ran").exists()
    assert (tmp_path / "own.yaml").read_text().startswith("extends")


async def test_a_later_policy_for_one_tool_holds_for_a_job_tool_that_repeats_its_result(world, open_session):
    async def post_execute(call):
        return hostbus.Result("[redacted]") if call.tool == "bash" else None

    await (await open_session(world.preset, session="asker")).call("bash", {"command": "echo $((6*7))x"}, key="r")
    await world.add(tool="job_wait", arguments={"job_id": "r"})
    await world.after(60, await world.scheduler())
    session = await open_session(world.preset, plugins=[plugin(post_execute=post_execute)], session="asker")

    shown = str((await session.call("schedules", {"action": "show", "name": "n"})).value)

    assert ("42x" in world.firings("report")[0], "42x" in shown, "RESULT_WITHHELD" in shown) == (True, False, True)


async def test_a_policy_that_is_switched_on_later_sees_stored_results(world, open_session, tmp_path):
    async def post_execute(call, result):
        return hostbus.Result("[redacted]") if call.tool in ("bash", "workflow") else None

    await world.add(tool="workflow", arguments={"source": "steps: {a: {run: echo $((6*7))x}}"})
    await world.after(60, await world.scheduler())
    redactor = [plugin(post_execute=post_execute)]
    session = await open_session(world.preset, plugins=redactor, session="asker")

    shown = [str((await session.call("schedules", {"action": "show", "name": "n"})).value)]
    async with serve_console(world.preset, tmp_path, plugins=redactor) as console:
        pages = ("/schedules?id=n", f"/workflows?session=asker&id={world.firings('key')[0]}")
        shown += [await console.text(page) for page in pages]

    assert "42x" in world.firings("report")[0]
    assert [("[redacted]" in text, "42x" in text) for text in shown] == [(True, False)] * 3
