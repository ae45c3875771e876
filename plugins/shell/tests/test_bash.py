import asyncio
import os
import re
import shutil
import signal
import subprocess

import pytest

from hostbus import Deny, hookimpl
from hostbus.testing import eventually, require_program
from hostbus_script import ScriptedModel, use
from kit import code

SANDBOXED = {"plugins": {"bus": True, "sandbox": True, "shell": True}}
STUBBORN_FAMILY = """
    setsid bash -c 'trap "" TERM; sleep 600 & touch stubborn; wait' &
    bash -c 'trap "sleep 0.05; touch tidied" TERM; touch tidy; sleep 600 & wait' &
    echo partial; sleep 600
"""


async def bash(session, command, **more):
    result = await session.call("bash", {"command": command, **more})
    assert result.ok, result
    return result.value


@pytest.mark.parametrize(
    ("command", "exit_code", "output"),
    [
        ("echo a; echo b > /dev/stderr; echo c; exit 7", 7, "a\nb\nc\n"),
        ("cat; false", 1, ""),
        ("kill -9 $$", 137, ""),
        ("trap '' TERM; kill 0; echo spared", 0, "spared\n"),
        ("yes | head -1", 0, "y\n"),
        (r"printf 'é\xff\0\xed\xa0'", 0, "é\ufffd\ufffd\ufffd\ufffd"),
        ("-x 2>/dev/null", 127, ""),
        ("ls /proc/self/fd", 0, "0\n1\n2\n3\n"),
    ],
)
async def test_exit_code_and_output_are_a_value(open_session, preset, command, exit_code, output):
    assert await bash(await open_session(preset), command) == {"exit_code": exit_code, "output": output}


@pytest.mark.parametrize(
    "arguments",
    [{"command": "touch x\0"}, {"command": "touch x #" + "é" * 70_000}, {"command": "touch x", "timeout": 0}],
)
async def test_unusable_input_is_refused_before_anything_runs(session, tmp_path, arguments):
    assert code(await session.call("bash", arguments)) == "INVALID_INPUT"
    assert not (tmp_path / "x").exists()


async def test_the_longest_command_runs(session):
    assert (await bash(session, "echo ok #".ljust(131_000, "x")))["output"] == "ok\n"


async def test_a_timeout_ends_the_whole_family_and_no_other(open_session, preset, tmp_path, processes):
    session = await open_session(preset)
    with subprocess.Popen(["cat"], cwd=tmp_path, stdin=subprocess.PIPE) as bystander:
        value = await bash(session, STUBBORN_FAMILY, timeout=1)

        assert processes() == {bystander.pid}
    assert (value["exit_code"], value["timed_out"]) == (124, True)
    assert value["output"].startswith("partial\n")


async def test_a_cancel_lets_programs_tidy_up_and_spares_other_jobs(open_session, preset, tmp_path, processes):
    session = await open_session(preset)
    other = await bash(session, "until [ -e go ]; do sleep 0.01; done; echo spared", background=True)
    job = await bash(session, STUBBORN_FAMILY, background=True)
    await eventually(lambda: (tmp_path / "stubborn").exists() and (tmp_path / "tidy").exists())

    await session.call("job_kill", {"job_id": job["job_id"]})

    assert (await session.call("job_wait", {"job_id": job["job_id"]})).value["state"] == "cancelled"
    assert (tmp_path / "tidied").exists()
    (tmp_path / "go").touch()
    assert (await session.call("job_wait", {"job_id": other["job_id"]})).value["result"]["output"] == "spared\n"
    assert not processes()


async def test_a_cancel_during_start_up_leaves_nothing(open_session, preset, processes):
    session = await open_session(preset)
    for delay in (0, 0.003, 0.01, 0.06):
        job = {"job_id": (await bash(session, "sleep 600", background=True))["job_id"]}
        await asyncio.sleep(delay)
        await session.call("job_kill", job)

        assert (await session.call("job_wait", job)).value["state"] == "cancelled"
        assert not processes()


async def test_a_child_left_behind_neither_delays_the_result_nor_lives_on(open_session, preset, processes):
    value = await bash(await open_session(preset), "sleep 600 & setsid sleep 600 & echo ready")

    assert value == {"exit_code": 0, "output": "ready\n"}
    assert not processes()


async def test_nothing_waits_for_a_terminal(open_session, preset, monkeypatch):
    require_program("git")
    for name in ("GIT_EDITOR", "EDITOR", "VISUAL", "PAGER", "GIT_PAGER"):
        monkeypatch.setenv(name, "sleep 600;")
    command = """
        git() { command git -c user.name=T -c user.email=t@example.test "$@"; }
        git init -q; git commit -q --allow-empty -m "$(seq 500)"; git --paginate log | wc -l
        git commit --allow-empty; read line < /dev/tty
    """

    value = await bash(await open_session(preset), command, timeout=30)

    assert value["exit_code"] == 1
    assert re.search(r"(?s)504\n.*empty commit message.*/dev/tty", value["output"])


async def test_the_model_is_told_once_when_a_background_job_ends(session, tmp_path):
    command = "until [ -e go ]; do sleep 0.01; done; echo built"
    model = ScriptedModel([[use("bash", {"command": command, "background": True})], "Started.", "Seen.", "Bye."])
    await session.run("Build", model=model)
    [job_id] = re.findall(r'"job_id": ?"(\w+)"', model.requests[1].messages[-1].text)

    (tmp_path / "go").touch()
    await eventually(lambda: session.host.store.read("SELECT 1 FROM bus_requests WHERE finished"))
    await session.run("And?", model=model)
    await session.run("And now?", model=model)

    assert repr(model.requests[-1].messages).count(f"{job_id} (bash) has ended") == 1


async def test_many_commands_at_once_keep_their_own_results(session):
    values = await asyncio.gather(*(bash(session, f"echo {number}; exit {number}") for number in range(8)))

    assert values == [{"exit_code": number, "output": f"{number}\n"} for number in range(8)]


async def test_a_supervisor_is_reused_and_a_killed_one_replaced(open_session):
    session = await open_session({"plugins": {"bus": True, "sandbox": False, "shell": True}})
    first, second = [int((await bash(session, "echo $PPID"))["output"]) for _ in range(2)]

    os.kill(first, signal.SIGKILL)

    assert first == second != int((await bash(session, "echo $PPID"))["output"])


@pytest.mark.parametrize("name", ["KILL", "TERM"])
async def test_a_command_whose_supervisor_is_killed_ends_unknown(open_session, tmp_path, name):
    session = await open_session({"plugins": {"bus": True, "sandbox": False, "shell": True}})

    result = await session.call("bash", {"command": f"echo >> marks; kill -{name} $PPID; sleep 0.3"}, key="k")

    assert code(result) == "INTERRUPTED"
    assert (await session.call("job_wait", {"job_id": "k"})).value["state"] == "unknown"
    assert (tmp_path / "marks").read_text() == "\n"


async def test_a_workspace_that_is_gone_is_an_error_and_no_exit_code(open_session, preset, tmp_path):
    session = await open_session(preset)
    tmp_path.rmdir()

    result = await session.call("bash", {"command": "true"})

    assert code(result) == "NOT_STARTED"
    assert str(tmp_path) in result.error.message


class Person:
    def __init__(self):
        self.answer = True
        self.questions = []

    @hookimpl
    async def hostbus_approve(self, call, reason):
        self.questions.append((await call.session.host.hooks["hostbus_preview"].first(call=call), reason))
        return self.answer


async def test_more_rights_need_approval_and_hold_for_one_call(open_session, tmp_path_factory):
    require_program("bwrap")
    person, outside = Person(), tmp_path_factory.mktemp("outside")
    preset = {"plugins": {"bus": True, "shell": True, "sandbox": {"readable": [str(outside)]}}}
    session, command = await open_session(preset, plugins=[person]), f"echo >> {outside}/marks"

    assert 'access="full"' in (await bash(session, command))["note"]
    assert (await bash(session, command, access="full"))["exit_code"] == 0
    assert (await bash(session, command))["exit_code"] == 1
    person.answer = Deny("no")
    assert code(await session.call("bash", {"command": command, "access": "full"})) == "DENIED"

    assert (outside / "marks").read_text() == "\n"
    assert person.questions == [(command, "the command would run outside the sandbox, with all the user's rights")] * 2


@pytest.mark.parametrize(
    ("settings", "can_ask", "offered"),
    [
        ({}, True, ["network", "full"]),
        ({"network": True}, True, ["full"]),
        ({"mode": "full-access"}, True, None),
        ({}, False, None),
    ],
)
async def test_more_rights_are_offered_only_where_they_apply(open_session, settings, can_ask, offered):
    require_program("bwrap")
    preset = {"plugins": {"bus": True, "shell": True, "sandbox": settings}}
    session = await open_session(preset, plugins=[Person()] * can_ask)

    value = await bash(session, "echo Read-only file system; false")

    assert session.host.tools.get("bash").parameters.schema["properties"].get("access", {}).get("enum") == offered
    assert ("access=" in value.get("note", "")) == bool(offered)


@pytest.fixture
def bwrap_script(tmp_path_factory, monkeypatch):
    """The path of a `bwrap` that a test may write, on a PATH that has no other."""
    folder = tmp_path_factory.mktemp("programs")
    (folder / "setsid").symlink_to(require_program("setsid"))
    monkeypatch.setenv("PATH", str(folder))
    return folder / "bwrap"


@pytest.mark.parametrize(
    ("script", "remedy"),
    [(None, "apt install bubblewrap"), ("echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1", "AppArmor")],
)
@pytest.mark.parametrize("listed", [{"sandbox": True}, {}])
async def test_with_no_sandbox_each_command_asks(open_session, tmp_path, capsys, bwrap_script, script, remedy, listed):
    if script:
        bwrap_script.write_text(f"#!/bin/sh\n{script}")
        bwrap_script.chmod(0o755)
    person = Person()
    session = await open_session({"plugins": {"bus": True, "shell": True} | listed}, plugins=[person])
    assert remedy in capsys.readouterr().err

    for person.answer in (True, None, True):
        await session.call("bash", {"command": "echo >> marks"})

    assert (len(person.questions), (tmp_path / "marks").read_text()) == (3, "\n\n")
    assert not capsys.readouterr().err
    findings = await session.host.hooks["hostbus_doctor"].all(host=session.host)
    assert [remedy in finding for found in findings for finding in found] == [True]


async def test_a_sandbox_that_breaks_later_runs_nothing(open_session, tmp_path, request):
    real = require_program("bwrap")
    copy = request.getfixturevalue("bwrap_script")
    shutil.copy(real, copy)
    session = await open_session(SANDBOXED)
    copy.write_text("#!/bin/sh\necho 'bwrap: no more namespaces' >&2; exit 1")

    result = await session.call("bash", {"command": "echo >> marks"})

    assert code(result) == "NOT_STARTED"
    assert "no more namespaces" in result.error.message
    assert not (tmp_path / "marks").exists()
