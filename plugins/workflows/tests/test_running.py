"""Running workflows in a real host."""

import asyncio
import json
import re
import sys
from pathlib import Path
from typing import Any

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hostbus
from hostbus_approvals import decide, waiting
from hostbus_bus import HandlerError, handler
from hostbus_script import ScriptedModel, use
from hostbus_workflows import records
from kit import Gates, code, plugin, request, send

BARE = {"plugins": {"bus": True, "workflows": True}}


def coding(**policy):
    return {"extends": "coding", "plugins": {"workflows": True, "policy": policy}}


@pytest.fixture
def notes():
    seen = []

    @handler
    async def note(value: Any = None, fail: bool = False) -> Any:
        seen.append(value)
        if fail:
            raise HandlerError("BROKEN", "it broke")
        return value

    module = plugin(note)
    module.seen = seen
    return module


def note(value, **keys):
    return {"call": "note", "with": {"value": value, "fail": keys.pop("fail", False)}} | keys


def flow(steps, **keys):
    return {"source": json.dumps({"steps": steps} | keys)}


def states(session, run_id):
    store = session.host.store
    return {each["step"]: each["state"] for each in records.steps(store, records.find(store, run_id, None))}


async def test_steps_use_inputs_and_earlier_results_with_their_types(open_session, notes):
    session = await open_session(BARE, plugins=[notes])
    steps = {
        "last": note(["${{ steps.first.list.1 }}", "${{ steps.first.list }} and ${{ inputs.text }}"]),
        "first": note({"list": [1, "${{ inputs.count }}"]}),
    }

    arguments = flow(steps, inputs={"count": 2, "text": None}) | {"inputs": {"text": "${{ inputs.count }}"}}
    result = await session.call("workflow", arguments)

    assert result.value == {"last": [2, "[1,2] and ${{ inputs.count }}"], "first": {"list": [1, 2]}}


async def test_a_missing_or_unknown_input_is_named(open_session, notes):
    session = await open_session(BARE, plugins=[notes])
    arguments = flow({"a": note(1)}, inputs={"version": None})

    assert "needs a value for: version" in (await session.call("workflow", arguments)).error.message
    misspelt = await session.call("workflow", arguments | {"inputs": {"verison": 1}})
    assert "did you mean 'version'" in misspelt.error.message
    assert notes.seen == []


async def test_steps_overlap_up_to_the_concurrency_and_a_cancel_stops_them_all(open_session):
    gates = Gates()
    session = await open_session(BARE, plugins=[gates.plugin])
    steps = {name: {"call": "gated", "with": {"name": name}} for name in "abcd"}
    running = asyncio.create_task(session.call("workflow", flow(steps, concurrency=2), key="k"))

    await gates.entered("b")
    assert gates.started == ["a", "b"]
    gates.open("b")
    await gates.entered("c")
    await session.call("job_kill", {"job_id": "k"})

    assert code(await running) == "CANCELLED"
    assert states(session, "k") == {"a": "cancelled", "b": "succeeded", "c": "cancelled", "d": "skipped"}
    assert gates.started == ["a", "b", "c"]


async def test_any_graph_runs_just_the_steps_whose_needs_succeeded(open_session, notes):
    session = await open_session(
        {"store": "memory", "plugins": {"bus": {"concurrency": 1}, "workflows": True}}, plugins=[notes]
    )
    graphs = []

    @settings(max_examples=40, derandomize=True, database=None, suppress_health_check=list(HealthCheck), deadline=None)
    @given(st.lists(st.tuples(st.sets(st.integers(0, 7)), st.sampled_from("sssfa")), min_size=1, max_size=8))
    def collect(graph):
        graphs.append([([need for need in needs if need < at], kind) for at, (needs, kind) in enumerate(graph)])

    collect()
    for graph in graphs:
        notes.seen.clear()
        steps, passed, due = {}, set(), []
        for at, (needs, kind) in enumerate(graph):
            steps[f"s{at}"] = note(at, fail=kind != "s", allow_failure=kind == "a", needs=[f"s{n}" for n in needs])
            if passed.issuperset(needs):
                due.append(at)
                passed |= {at} if kind != "f" else set()

        result = await session.call("workflow", flow(dict(reversed(steps.items()))))

        assert sorted(notes.seen) == due
        assert all(notes.seen.index(need) < notes.seen.index(at) for at in due for need in graph[at][0])
        assert code(result) == (None if len(passed) == len(graph) else "STEP_FAILED")


async def test_an_exit_code_fails_a_step_and_the_error_says_what_was_done(open_session, tmp_path):
    session = await open_session(coding())
    steps = {
        "may": {"run": "exit 4", "allow_failure": True},
        "test": {"run": "echo after ${{ steps.may.exit_code }}; exit 3"},
        "ship": {"run": "touch shipped", "needs": "test"},
        "typo": {"run": "echo ${{ steps.may.outptu }}"},
    }

    message = (await session.call("workflow", flow(steps), key="k")).error.message

    assert '"exit_code":3,"output":"after 4' in message
    assert "did you mean 'output'" in message
    assert "Skipped: ship.\nDone, and not undone: may." in message
    assert states(session, "k") == {"may": "failed", "test": "failed", "ship": "skipped", "typo": "failed"}
    assert not (tmp_path / "shipped").exists()


async def test_a_result_stays_text_in_a_command_and_rules_see_it(open_session, tmp_path):
    session = await open_session(coding(deny=["bash(rm *)"]))
    (tmp_path / "text").write_text('\'; touch a; "$(touch b)"\n')
    steps = {
        "get": {"run": "cat text"},
        "put": {"call": "bash", "with": {"command": "echo ${{ steps.get.output }} > copy"}},
        "drop": {"run": "rm ${{ steps.get.output }}"},
    }

    result = await session.call("workflow", flow(steps))

    assert "drop (failed): Error DENIED" in result.error.message
    assert (tmp_path / "copy").read_text() == (tmp_path / "text").read_text()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copy", "text"]


async def test_a_file_that_may_not_be_read_is_not_quoted(open_session, tmp_path, hostbus_home):
    session = await open_session(coding(deny=["read(*.env)"]))
    for path in (tmp_path / "a.env", hostbus_home / "b"):
        path.write_text("hunter2: 1")
    (tmp_path / "link").symlink_to(hostbus_home / "b")
    without_files = await open_session(BARE)

    for each, name in ((session, "a.env"), (session, "link"), (without_files, "link")):
        result = await each.call("workflow", {"file_path": name})
        assert code(result) == "DENIED"
        assert "hunter2" not in result.error.message


async def test_a_run_pauses_for_each_approval_and_asks_nothing_twice(open_session, notes):
    async def pre_execute(call):
        return hostbus.Ask("why not") if call.arguments.get("value") in ("yes", "no", "later") else None

    preset = {"plugins": BARE["plugins"] | {"approvals": True}}
    session = await open_session(preset, plugins=[notes, plugin(name="asks", pre_execute=pre_execute)])
    steps = {"a": note("free"), "b": note("yes"), "c": note("no", allow_failure=True), "d": note("later", needs="b")}
    model = ScriptedModel([[use("workflow", flow(steps))], "done"])

    for _ in range(2):
        with pytest.raises(hostbus.Postponed, match="hostbus approve"):
            await (session.resume() if model.requests else session.run("go", model=model))
        assert records.newest(session.host.store, 1)[0]["state"] == "waiting"
        for each in await waiting(session.host.store):
            await decide(session.host.store, each.id, hostbus.Deny("no") if '"no"' in each.preview else True)

    assert (await session.resume()).text == "done"
    assert notes.seen == ["free", "yes", "later"]
    assert "DENIED" in model.requests[-1].messages[-1].text


async def test_a_shutdown_keeps_the_run_and_the_text_that_it_began_with(open_session, notes, tmp_path):
    gates = Gates(idempotent=True)
    steps = {
        "a": note("first"),
        "b": {"call": "gated", "with": {"name": "b"}, "needs": "a"},
        "c": note("old", needs="b"),
    }
    (tmp_path / "w.yaml").write_text(flow(steps)["source"])
    session = await open_session(BARE, plugins=[notes, gates.plugin], session="s")
    running = asyncio.create_task(send(session, request("k", "workflow", file_path="w.yaml")))
    await gates.entered("b")
    await session.host.close()
    assert code(await running) == "CLOSED"
    (tmp_path / "w.yaml").write_text(flow(steps | {"c": note("new")})["source"])
    gates.open("b")

    session = await open_session(BARE, plugins=[notes, gates.plugin], session="s")
    result = await records.send_again(session, records.find(session.host.store, "k", None))

    assert result.value == {"a": "first", "b": "b done", "c": "old"}
    assert notes.seen == ["first", "old"]


async def test_steps_are_shown_as_post_execute_left_them(open_session, notes):
    async def post_execute(call, result):
        return hostbus.Result("[redacted]") if call.tool == "note" else None

    session = await open_session(BARE, plugins=[notes, plugin(name="redacts", post_execute=post_execute)])
    await session.call("workflow", flow({"a": note("hunter2")}), key="k")

    (step,) = records.steps(session.host.store, records.find(session.host.store, "k", None))
    assert step["result"] == {"ok": True, "value": "[redacted]"}


def test_the_list_can_be_of_one_session(cli):
    cli.write_preset("plugins: {bus: true, trial: true, workflows: true}")
    for name in "ab":
        cli.run("call", "workflow", json.dumps(flow({"s": {"call": "plain", "with": {"x": 1}}})), "--session", name)

    assert [run["session"] for run in cli.json("workflows")] == ["a", "b"]
    assert [run["session"] for run in cli.json("workflows", "--session", "b")] == ["b"]


def test_the_example_of_the_manual_runs(cli):
    manual = (Path(__file__).parents[1] / "README.md").read_text()
    (cli.workspace / "release.yaml").write_text(re.findall(r"(?s)```yaml\n(.*?)```", manual)[0])
    (cli.workspace / "app.py").write_text("pass\n")
    cli.write_preset(json.dumps(coding()))
    (cli.home / "presets" / "trial.yaml").rename(cli.home / "presets" / "assistant.yaml")

    lines = re.findall(r"(?m)^hostbus (.*)", manual)
    checked, ran, shown = (cli.run(*line.split()) for line in lines)

    assert "notes  write  test, build" in checked.stdout
    assert ran.stdout == "Built 1.10\n"
    assert (cli.workspace / "dist" / "NOTES").read_text() == "Version 1.10, lines: 1\n"
    assert shown.stdout.count("succeeded") == 5


async def test_an_agent_and_an_acp_agent_are_steps(open_session, notes, tmp_path):
    other = Path(__file__).parents[2] / "acp" / "tests" / "other_agent.py"
    acp = {"agents": {"other": {"command": sys.executable, "args": [str(other)], "ask_to_start": False}}}
    session = await open_session({"plugins": BARE["plugins"] | {"subagents": True, "acp": acp}}, plugins=[notes])
    (tmp_path / "script.yaml").write_text("- text: a draft")
    steps = {
        "write": {"agent": "Write it", "with": {"role": "author", "model": f"script:{tmp_path / 'script.yaml'}"}},
        "review": {"acp": '["I read ", "${{ steps.write.report }}"]', "with": {"agent": "other"}},
    }

    result = await session.call("workflow", flow(steps, result="${{ steps.review.text }}"))
    steps["review"]["with"]["agent"] = "otter"

    assert result.value == "I read a draft", result
    assert "did you mean 'other'" in (await session.call("workflow", flow(steps))).error.message


async def test_a_run_that_waits_for_approval_can_be_cancelled(open_session, tmp_path):
    session = await open_session(coding(ask=["bash"]))
    assert code(await session.call("workflow", flow({"a": {"run": "touch ran"}}), key="k")) == "APPROVAL_REQUIRED"

    await session.call("job_kill", {"job_id": "k"})

    assert (await session.call("job_wait", {"job_id": "k"})).value["state"] == "cancelled"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("is_running", [False, True], ids=["paused", "another branch runs"])
async def test_cancelling_a_run_withdraws_its_steps_requests_and_no_others(open_session, notes, is_running):
    gates = Gates()
    policy = {"default": "allow", "ask": ["note"]}
    preset = {"plugins": BARE["plugins"] | {"approvals": {"terminal": False}, "policy": policy}}
    session = await open_session(preset, plugins=[notes, gates.plugin])
    await session.call("note", {"value": "not a step"})
    others = await waiting(session.host.store)
    steps = {"a": note("one"), "c": note("two")} | (
        {"b": {"call": "gated", "with": {"name": "b"}}} if is_running else {}
    )
    running = asyncio.create_task(session.call("workflow", flow(steps, concurrency=1), key="k"))
    await (gates.entered("b") if is_running else running)
    assert len(await waiting(session.host.store)) == 3

    await session.call("job_kill", {"job_id": "k"})
    await running
    await session.call("job_wait", {"job_id": "k"})

    assert await waiting(session.host.store) == others


async def test_a_request_that_two_runs_wait_for_is_withdrawn_with_the_second(open_session, notes):
    policy = {"default": "allow", "ask": ["note"]}
    preset = {"plugins": BARE["plugins"] | {"approvals": {"terminal": False}, "policy": policy}}
    session, left = await open_session(preset, plugins=[notes]), []
    for key in "ab":
        await session.call("workflow", flow({"s": note("same")}), key=key)

    for key in "ab":
        await session.call("job_kill", {"job_id": key})
        await session.call("job_wait", {"job_id": key})
        left.append(len(await waiting(session.host.store)))

    assert left == [1, 0]
