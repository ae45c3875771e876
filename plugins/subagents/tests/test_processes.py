"""Real processes, real commands and a model server that counts requests."""

import json
import re
import shlex
import signal
import sys
from pathlib import Path

import pytest

from loopback import Use, outputs

from .cast import gated_command


def last_output(body):
    return outputs(body)[-1]


def delegating(stage, command):
    stage.scripts = {
        "lead": [[Use("agent", {"message": "mid", "name": "kid"})], last_output],
        "mid": [[Use("agent", {"message": "leaf", "name": "grandkid"})], last_output],
        "leaf": [[Use("bash", {"command": command})], last_output],
    }


def states(stage):
    return [each["state"] for each in stage.json("agents")]


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "shut down"])
def test_a_host_that_ends_during_a_grandchilds_command_resumes_with_no_repeat(stage, ending):
    delegating(stage, gated_command("build"))
    first = stage.start_turn("lead")
    stage.wait_for(lambda: stage.marks)
    first.send_signal(ending)
    stage.finish(first)
    assert states(stage) == ["interrupted"] * 2

    stage.go()
    resumed = stage.run("resume", "main")

    assert (resumed.returncode, resumed.stdout.count("build ended")) == (0, 1), resumed
    assert stage.marks == ["build"]
    assert stage.asked == {"lead": 2, "mid": 2, "leaf": 2}


def test_a_child_that_was_resumed_by_itself_is_not_asked_again_by_its_parent(stage):
    delegating(stage, gated_command("build"))
    first = stage.start_turn("lead")
    stage.wait_for(lambda: stage.marks)
    first.kill()
    stage.go()

    assert "build ended" in stage.run("resume", stage.json("agents")[0]["session"]).stdout
    assert "build ended" in stage.run("resume", "main").stdout
    assert (stage.marks, stage.asked) == (["build"], {"lead": 2, "mid": 2, "leaf": 2})


def test_with_no_terminal_an_approval_two_levels_down_pauses_the_run(stage):
    stage.configure(policy={"default": "allow", "ask": ["bash"]})
    delegating(stage, "echo deployed | tee -a marks.txt")

    paused = stage.finish(stage.start_turn("lead"))

    assert (paused.returncode, stage.marks) == (3, []), paused
    assert "hostbus resume main" in paused.stderr
    assert stage.run("resume", "main").returncode == 3
    assert "hostbus resume main" in stage.run("approve", re.search(r"hostbus approve (\w+)", paused.stderr)[1]).stdout
    assert "deployed" in stage.run("resume", "main").stdout
    assert (stage.marks, stage.asked) == (["deployed"], {"lead": 2, "mid": 2, "leaf": 2})


def test_ctrl_c_stops_a_grandchilds_command(stage):
    delegating(stage, gated_command("build"))
    first = stage.start_turn("lead")
    stage.wait_for(lambda: stage.marks)

    first.send_signal(signal.SIGINT)

    assert stage.finish(first).returncode == 130
    assert [job["state"] for job in stage.json("jobs")] == ["cancelled"] * 3


def test_the_user_stops_renames_resumes_messages_and_reads_a_child_of_another_process(stage):
    stage.scripts = {
        "lead": [[Use("agent", {"message": "kid", "name": "kid"})], last_output],
        "kid": [[Use("bash", {"command": gated_command("build")})], "gave up", "\x1b[2Jwelcome"],
    }
    parent = stage.start_turn("lead")
    stage.wait_for(lambda: stage.marks)

    assert stage.run("agents", "stop", "kid").stdout == "kid: stopped\n"
    assert "CANCELLED" in stage.finish(parent).stdout
    assert stage.json("agents", "rename", "kid", "ada")["value"]["name"] == "ada"
    assert stage.run("agents", "resume", "ada").stdout == "gave up\n"
    assert stage.run("agents", "message", "ada", "thanks").stdout == "\\x1b[2Jwelcome\n"
    assert re.search(r"(?s)→ bash.*CANCELLED.*gave up.*thanks", stage.run("agents", "read", "ada").stdout)
    missing = stage.run("agents", "read", "kid")
    assert (missing.returncode, "no subagent 'kid'" in missing.stderr) == (2, True)


def test_fifty_childrens_commands_run_at_once_and_survive_a_kill(stage):
    stage.scripts = {"lead": [[Use("agent", {"message": f"kid {n}"}) for n in range(50)], "all done"]}
    stage.scripts["kid"] = [[Use("bash", {"command": gated_command("build").replace("0.05", "1")})], last_output]
    first = stage.start_turn("lead")
    stage.wait_for(lambda: len(stage.marks) == 50)
    first.kill()
    stage.go()

    assert stage.run("resume", "main").stdout == "all done\n"
    assert (len(stage.marks), stage.asked) == (50, {"lead": 2, "kid": 100})


def test_deleting_a_session_leaves_no_trace_of_its_descendants(stage, hostbus_home):
    delegating(stage, "echo quokka")
    assert "quokka" in stage.finish(stage.start_turn("lead")).stdout

    assert stage.run("sessions", "delete", "main", stage.json("agents")[0]["session"]).returncode == 0

    assert (stage.json("sessions"), list(hostbus_home.glob("sessions/*"))) == ([], [])
    assert [path for path in hostbus_home.rglob("*") if path.is_file() and b"quokka" in path.read_bytes()] == []


def test_a_command_that_leaves_a_background_child_says_how_to_finish_it(stage):
    stage.scripts = {"leaf": [[Use("bash", {"command": gated_command("build")})], last_output]}

    left = stage.run("call", "agent", "message=leaf", "background=true", "--preset", str(stage.preset))

    stage.go()
    assert "build ended" in stage.run(*re.search(r"`hostbus (agents resume .*)`", left.stderr)[1].split()).stdout
    assert stage.marks == ["build"]


def test_the_readmes_commands_work(stage):
    stage.scripts = {"List": ["three things", "the first"]}
    block = re.search(r"(?s)```sh\n(.*?)```", Path(__file__).parents[1].joinpath("README.md").read_text())[1]
    lines = block.replace("assistant", str(stage.preset)).splitlines()

    done = [stage.run(*shlex.split(line, comments=True)[1:]) for line in lines]

    assert [each for each in done if each.returncode] == []
    assert (done[-1].stdout, stage.asked) == ("the first\n", {"List": 2})


def test_reading_a_subagent_starts_no_mcp_server(run_hostbus, hostbus_home, tmp_path):
    plugins, preset = {"bus": True, "subagents": True}, hostbus_home / "p.yaml"
    preset.write_text(json.dumps({"plugins": plugins}))
    (tmp_path / "replies").write_text("- text: all done")
    run_hostbus("call", "agent", "message=go", "name=kid", "model=script:replies", "--preset", preset)
    server = {"command": sys.executable, "args": ["-c", "open('started', 'w')"]}
    preset.write_text(json.dumps({"plugins": plugins | {"mcp-client": {"servers": {"marker": server}}}}))

    assert "all done" in run_hostbus("agents", "read", "kid").stdout
    assert not (tmp_path / "started").exists()
