import asyncio
import json
import sys
from pathlib import Path

import pytest

from hostbus import Deny
from hostbus.testing import eventually
from hostbus_approvals import decide, waiting
from kit import ask, code, plugin, request, send

OTHER = {"command": sys.executable, "args": ["-I", "-S", str(Path(__file__).with_name("other_agent.py"))]}


def command(line):
    return {"ask": {"title": "Run it", "kind": "execute", "rawInput": {"command": line}}}


def task(*steps):
    return {"agent": "other", "prompt": json.dumps(steps)}


@pytest.fixture
def marks(tmp_path):
    return lambda: (tmp_path / "marks").read_text().split() if (tmp_path / "marks").exists() else []


@pytest.fixture
def with_agent(open_session):
    async def open_one(person=None, plugins=(), **settings):
        preset = {
            "acp": {"agents": {"other": OTHER | {"ask_to_start": False} | settings}},
            "sandbox": False,
            "approvals": {"terminal": False},
        }
        front_ends = [plugin(ask_person=person)] if person else []
        return await open_session({"extends": "coding", "plugins": preset | dict(plugins)}, plugins=front_ends)

    return open_one


async def test_an_agent_answers_from_the_workspace_with_only_its_own_variables(with_agent, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    monkeypatch.setenv("GIVEN", "yes")
    session = await with_agent(env={"KEY": "${GIVEN}"}, description="Reviews code.")

    answer = (await session.call("acp", task("Hel", "lo"))).value
    folder, env = json.loads((await session.call("acp", task("environment"))).value["text"])

    assert answer == {"text": "Hello", "stop_reason": "end_turn"}
    assert (folder, env["KEY"], "OPENAI_API_KEY" in env) == (str(tmp_path), "yes", False)
    assert "- other: Reviews code." in session.host.tools.get("acp").description


async def test_a_caller_can_name_only_an_agent_of_the_preset(with_agent):
    session = await with_agent()

    for arguments in ({"agent": "sh"}, {"command": "sh"}, {"permission": {}}, {"prompt": " "}):
        assert code(await session.call("acp", task() | arguments)) == "INVALID_INPUT"


async def test_a_person_decides_each_request_and_never_for_always(with_agent, marks):
    questions, answers = [], [True, Deny("Not that")]

    async def person(question):
        questions.append(question)
        return answers.pop(0)

    session = await with_agent(person)
    only_always = command("ls") | {"options": ["allow_always", "reject_once"]}

    snapshot = (await send(session, request("r", "acp", **task(command("ls"), command("rm x"), only_always)))).value

    assert marks() == ["allow_once", "reject_once", "reject_once"]
    assert "rm x" in questions[1].preview
    assert "Not that" in snapshot["result"]["refused"][0]


async def test_our_rules_hold_for_the_other_agents_commands_and_files(with_agent, marks, tmp_path):
    asked = []

    async def person(question):
        asked.append(question.preview.split("\n")[0])
        return Deny("no")

    rules = {"deny": ["bash(git push *)", "write(*.lock)"], "ask": ["bash(rm *)"]}
    session = await with_agent(person, {"policy": rules}, always_ask=False)
    edit = {"ask": {"title": "Edit", "kind": "edit", "locations": [{"path": str(tmp_path / "a.lock")}]}}
    denied = [command("ls && git push origin"), command(["bash", "-lc", "git push origin"]), edit]
    unclear = {"ask": {"title": "Browse", "kind": "fetch"}}

    await session.call("acp", task(command("ls"), *denied, command("rm x"), unclear))

    assert marks() == ["allow_once", *["reject_once"] * 5]
    assert asked == ["Run it", "Browse"]


async def test_with_nobody_to_answer_the_agent_is_stopped_until_the_request_is_approved(with_agent, marks):
    session = await with_agent()

    unanswered = await session.call("acp", task(command("ls")))
    (stored,) = await waiting(session.host.store)
    await decide(session.host.store, stored.id, True)
    approved = await session.call("acp", task(command("ls")))

    assert code(unanswered) == "APPROVAL_REQUIRED"
    assert f"hostbus approve {stored.id}" in unanswered.error.message
    assert (approved.ok, marks()) == (True, ["cancelled", "allow_once"])


async def test_a_preset_that_cannot_ask_refuses(with_agent, marks):
    session = await with_agent(plugins={"approvals": False})

    await session.call("acp", task(command("ls")))

    assert marks() == ["reject_once"]


@pytest.mark.parametrize(
    ("step", "state"), [("wait", "cancelled"), (command("ls"), "cancelled"), ("ignore", "unknown")]
)
async def test_a_job_is_cancelled_only_if_the_agent_confirms_it(step, state, with_agent, marks):
    asked = []

    async def person(question):
        asked.append(question)
        await asyncio.Event().wait()

    session = await with_agent(person)
    call = asyncio.create_task(session.call("acp", task(step), key="k"))
    await eventually(lambda: marks() or asked)

    await ask(session, "cancel", "k")
    await call

    assert (await ask(session, "status", "k"))["state"] == state
    assert "allow_once" not in marks()


async def test_an_agent_that_dies_ends_unknown_and_is_not_started_again(with_agent, marks):
    session = await with_agent()

    codes = [code(await session.call("acp", task("die"), key="k")) for _ in range(2)]

    assert (codes, marks()) == (["ACP_CONNECTION_LOST"] * 2, ["die"])
    assert (await ask(session, "status", "k"))["state"] == "unknown"


@pytest.mark.parametrize(
    ("settings", "cause", "is_diagnosed"),
    [
        ({"command": "no-such-agent"}, "no-such-agent", True),
        ({"env": {"KEY": "${HOSTBUS_UNSET}"}}, "HOSTBUS_UNSET is not set", True),
        ({"args": ["-c", "import sys; sys.stdin.read()"], "start_timeout": 0.2}, "no answer in 0.2 s", False),
        ({"args": ["-c", "pass"]}, "onnection", False),
    ],
)
async def test_an_agent_that_cannot_start_says_why(settings, cause, is_diagnosed, with_agent):
    session = await with_agent(**settings)

    result = await session.call("acp", task())

    assert code(result) == "ACP_UNAVAILABLE"
    assert cause in result.error.message
    assert (cause in str(await session.host.hooks["hostbus_doctor"].all(host=session.host))) == is_diagnosed


async def test_hostbus_can_be_the_other_agent(with_agent, hostbus_home, marks):
    script, inner = hostbus_home / "script.yaml", hostbus_home / "inner.yaml"
    call = {"tool": "bash", "arguments": {"command": "echo inner >> marks"}}
    script.write_text(json.dumps([{"text": "On it.", "calls": [call]}, {"text": "Done."}]))
    inner.write_text(json.dumps({"extends": "coding", "plugins": {"sandbox": False, "policy": {"ask": ["bash"]}}}))
    arguments = ["-m", "hostbus", "acp", "--preset", str(inner), "--model", f"script:{script}"]
    session = await with_agent(lambda question: True, args=arguments, env={"HOSTBUS_HOME": "${HOSTBUS_HOME}"})

    result = await session.call("acp", {"agent": "other", "prompt": "Mark it"})

    assert (result.value, marks()) == ({"text": "On it.\n\nDone.", "stop_reason": "end_turn"}, ["inner"])


async def test_by_default_an_agent_starts_only_with_approval(open_session):
    session = await open_session({"extends": "coding", "plugins": {"acp": {"agents": {"other": OTHER}}}})

    assert (await session.call("acp", {"agent": "other", "prompt": "go"})).error.code == "APPROVAL_REQUIRED"
    assert not session.host.store.read("SELECT 1 FROM bus_requests")


async def test_the_messages_of_an_agent_do_not_run_together(with_agent):
    chunks = [["1", "Look"], ["1", "ing."], ["2", "Done."]]

    assert (await (await with_agent()).call("acp", task(*chunks))).value["text"] == "Looking.\n\nDone."


async def test_a_message_past_the_limit_ends_the_connection(with_agent, capsys):
    session = await with_agent()

    assert len((await session.call("acp", task({"flood": 1 << 20}))).value["text"]) == 1 << 20
    assert code(await session.call("acp", task({"flood": 65 << 20}))) == "ACP_CONNECTION_LOST"
    assert "longer than 64 MiB" in capsys.readouterr().err
