"""Promises 1, 2 and 6 against real processes and real kills."""

import itertools
import json
import resource
import signal
import sys

import pexpect
import pytest

from loopback import Loopback, Use, outputs

KILLED = -signal.SIGKILL


def open_calls(cli):
    return cli.rows("SELECT tool FROM calls WHERE result IS NULL")


@pytest.mark.parametrize(
    ("tool", "marks", "error"), [("mark", 1, "INTERRUPTED"), ("plain", 1, "INTERRUPTED"), ("again", 2, None)]
)
def test_work_killed_before_its_result_runs_again_only_if_idempotent(cli, tool, marks, error):
    call = ("call", tool, "x=1", "crash=true", "--key", "k")
    assert cli.run(*call).returncode == KILLED
    cli.go()

    first, second = cli.json(*call), cli.json(*call)

    assert (first.get("error", {}).get("code"), len(cli.marks)) == (error, marks)
    assert second == first | {"replayed": True, "finished_at": second["finished_at"]}
    assert not open_calls(cli)


@pytest.mark.parametrize("tool", ["mark", "plain"])
def test_a_key_holds_from_one_process_to_the_next(cli, tool):
    results = [cli.json("call", tool, "x=1", "--key", "K") for _ in range(3)]
    conflict = cli.json("call", tool, "x=2", "--key", "K")

    assert [(result["value"], "replayed" in result) for result in results] == [({"x": 1}, n > 0) for n in range(3)]
    assert (conflict["error"]["code"], cli.marks) == ("REQUEST_CONFLICT", ["1"])


@pytest.mark.parametrize("tool", ["again", "plain"])
def test_a_blocked_thread_is_not_taken_for_dead(cli, tool):
    call = ("call", tool, "x=1", "hold=true", "--key", "k", "--session", "s", "--json")
    owner = cli.start(*call)
    cli.wait_for(lambda: cli.marks)
    joiner = cli.start(*call)

    assert cli.run("resume", "s").returncode == 0
    assert cli.json("sessions")[0]["state"] == "running"
    assert "in use by process" in cli.run("sessions", "delete", "s").stderr
    cli.go()

    assert [json.loads(cli.finish(each).stdout)["value"] for each in (owner, joiner)] == [{"x": 1}] * 2
    assert cli.marks == ["1"]


def test_a_waiting_process_takes_over_when_the_owner_dies(cli):
    call = ("call", "again", "x=1", "hold=true", "--key", "k", "--json")
    owner = cli.start(*call)
    cli.wait_for(lambda: cli.marks)
    joiners = [cli.start(*call) for _ in range(2)]
    cli.wait_for(lambda: len(cli.rows("SELECT * FROM bus_guests")) == 2)

    owner.kill()
    cli.wait_for(lambda: len(cli.marks) == 2)
    cli.go()

    assert [json.loads(cli.finish(each).stdout)["value"] for each in joiners] == [{"x": 1}] * 2
    assert cli.marks == ["1", "1"]


def test_another_process_can_see_and_cancel_a_job(cli):
    owner = cli.start("call", "slow", "x=1", "--key", "k", "--json")
    cli.wait_for(lambda: cli.marks and cli.rows("SELECT 1 FROM bus_requests WHERE progress = 50"))

    assert [(job["state"], job["progress_text"]) for job in cli.json("jobs")] == [("running", "half way")]
    assert cli.json("jobs", "cancel", "k")["job_id"] == "k"
    assert json.loads(cli.finish(owner).stdout)["error"]["code"] == "CANCELLED"


def test_a_handler_that_kills_its_host_every_time_stops_being_recovered(cli):
    call = ("call", "again", "x=1", "crash=true", "--key", "k")

    assert [cli.run(*call).returncode for _ in range(5)] == [KILLED] * 4 + [1]
    assert (len(cli.marks), cli.json("jobs")[0]["state"], open_calls(cli)) == (4, "unknown", [])


@pytest.mark.filterwarnings("ignore:.*use of forkpty:DeprecationWarning")
def test_closing_the_terminal_is_a_shutdown(cli):
    model = cli.script([("again", {"x": 1, "hold": True})], "done")
    command = ["-P", "-m", "hostbus", "run", "go", "--session=s", "--preset=trial", f"--model={model}"]
    terminal = pexpect.spawn(sys.executable, command, cwd=cli.workspace, env=cli.env)
    cli.wait_for(lambda: cli.marks)

    terminal.ptyproc.fileobj.close()

    assert terminal.wait() == 129
    cli.go()
    assert cli.json("resume", "s")["value"] == "done"


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
@pytest.mark.parametrize(
    ("how", "code", "second"),
    [(signal.SIGINT, 130, "CANCELLED"), (signal.SIGTERM, 143, "CANCELLED"), (signal.SIGKILL, KILLED, "INTERRUPTED")],
)
def test_a_turn_stopped_during_its_second_call_goes_on_with_a_new_prompt(cli, provider, how, code, second):
    with Loopback([[Use("alone", {"x": 1}), Use("slow", {"x": 2}), Use("alone", {"x": 3})], "done"]) as server:
        run = cli.start("run", "go", "--session", "s", "--model", f"{provider}:any", env=server.env)
        cli.wait_for(lambda: len(cli.marks) == 2)
        run.send_signal(how)
        stopped = cli.finish(run)
        resumed = cli.json("resume", "s", "carry on", env=server.env)

    assert (stopped.returncode, "Traceback" in stopped.stderr) == (code, False)
    assert (resumed["value"], server.rejections, open_calls(cli)) == ("done", [], [])
    first, cut_off, third = outputs(server.requests[1])
    assert (first, second in cut_off) == ('{"x":1}', True)
    # Ctrl-C also cancels what had not started. After a shutdown or a crash it runs.
    assert ("CANCELLED" in third, cli.marks) == (
        (True, ["1", "2"]) if how == signal.SIGINT else (False, ["1", "2", "3"])
    )


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_restart_in_a_long_wait_keeps_the_prompts_prefix(cli, provider):
    with Loopback([[Use("again", {"x": 1, "crash": True})], "done"]) as server:
        cli.run("run", "go", "--session", "s", "--model", f"{provider}:any", env=server.env)
        cli.go()
        assert cli.json("resume", "s", env=server.env)["value"] == "done"

    before, after = server.requests
    assert json.dumps(after | {"messages": after["messages"][:1]}).replace(
        ', "cache_control": {"type": "ephemeral"}', ""
    ) == (json.dumps(before).replace(', "cache_control": {"type": "ephemeral"}', ""))
    assert outputs(after) == ['{"x":1}']


def test_resume_runs_what_was_queued_and_a_finished_session_asks_no_model(cli):
    cli.write_preset("plugins: {bus: {concurrency: 1}, trial: true}")
    model = cli.script([("slow", {"x": 1}), ("mark", {"x": 2})], "done")
    run = cli.start("run", "go", "--session", "s", "--model", model)
    cli.wait_for(lambda: cli.marks)

    assert f"being run by process {run.pid}" in cli.json("resume", "s")["error"]["message"]
    run.kill()
    run.wait()
    assert [(job["state"], job["orphaned"]) for job in cli.json("jobs")] == [("running", True), ("queued", True)]
    assert "`hostbus resume s`" in cli.run("doctor", "--preset", "trial").stdout
    assert cli.marks == ["1"]  # Looking starts nothing.

    assert cli.json("resume", "s")["usage"]["requests"] == 1
    assert ([job["state"] for job in cli.json("jobs")], cli.marks) == (["unknown", "succeeded"], ["1", "2"])
    (cli.home / "script.json").unlink()
    again = cli.json("resume", "s")
    assert (again["value"], again["replayed"], again["usage"]["requests"]) == ("done", True, 0)


def test_resume_of_a_workspaces_session_uses_the_preset_of_each_call(cli):
    cli.run("call", "again", "x=1", "crash=true")
    cli.go()
    cli.run("call", "test", "delayMs=0", "fail=false", "--preset", "xiaohe")

    assert cli.run("resume", cli.json("sessions")[0]["id"]).returncode == 0
    assert ([job["state"] for job in cli.json("jobs")], open_calls(cli)) == (["succeeded"] * 2, [])


def test_an_operator_resolves_an_unknown_request_beside_its_state(cli):
    call = ("call", "mark", "x=1", "crash=true", "--key", "k")
    cli.run(*call)
    assert cli.run("jobs", "resolve", "k", "succeeded").returncode == 1
    cli.run(*call)

    assert cli.json("jobs", "resolve", "k", "succeeded", "--note", "the site is up")["outcome"] == "succeeded"

    job = cli.json("jobs", "show", "k")
    assert (job["state"], job["resolution"]["outcome"], job["input"]["x"]) == ("unknown", "succeeded", 1)
    assert "succeeded. the site is up" in cli.json(*call)["error"]["message"]
    assert cli.marks == ["1"]


TURNS = {
    "request": [("mark", {"x": 1})],
    "plain tool": [("plain", {"x": 1})],
    "queue": [("mark", {"x": 1}), ("mark", {"x": 2})],
    "steps": [("steps", {})],
}


@pytest.mark.parametrize("side", ["before", "after"])
@pytest.mark.parametrize("turn", TURNS)
def test_a_kill_at_each_commit_and_again_during_the_resume_keeps_the_promises(cli, turn, side):
    cli.write_preset("plugins: {bus: {concurrency: 1}, trial: true}")
    model = cli.script(TURNS[turn], "done")
    for commit in itertools.count(1):
        (cli.workspace / "marks.txt").write_text("")
        session = f"s{commit}"
        killed = cli.run("run", "go", "--session", session, "--model", model, env={"KILL_AT": f"{side}:{commit}"})
        if killed.returncode != KILLED:
            break
        of_session = f"session = (SELECT number FROM sessions WHERE id = '{session}')"
        if not cli.rows("SELECT 1 FROM sqlite_schema WHERE name = 'messages'") or not cli.rows(
            f"SELECT 1 FROM messages WHERE {of_session}"
        ):
            assert not cli.marks  # Nothing was acknowledged, so nothing has started.
            continue
        saved = set(cli.rows("SELECT id, result FROM calls WHERE result NOT NULL"))
        cli.run("resume", session, env={"KILL_AT": f"{side}:{2 + commit % 2}"})

        assert cli.json("resume", session)["value"] == "done"
        assert len(cli.marks) == len(set(cli.marks))
        assert saved <= set(cli.rows("SELECT id, result FROM calls"))
        assert not open_calls(cli)
        assert len(cli.rows(f"SELECT 1 FROM calls WHERE from_model AND {of_session}")) == len(TURNS[turn])
        for arguments, result in cli.rows(
            f"SELECT arguments, result FROM calls WHERE tool != 'steps' AND {of_session}"
        ):
            outcome = json.loads(result)
            assert (
                str(json.loads(arguments)["x"]) in cli.marks
                if outcome["ok"]
                else outcome["error"]["code"] == "INTERRUPTED"
            )
    assert (killed.returncode, commit > 5) == (0, True)
    assert cli.rows("PRAGMA integrity_check") == [("ok",)]


def test_a_disk_that_cannot_be_written_starts_nothing(cli):
    assert cli.json("call", "mark", "x=1")["ok"]

    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))  # Enough for a mark.

    refused = cli.json("call", "mark", "x=2", preexec_fn=no_room)

    assert (refused["error"]["code"], cli.marks) == ("STORE_UNAVAILABLE", ["1"])
    assert cli.json("call", "mark", "x=3")["ok"]
