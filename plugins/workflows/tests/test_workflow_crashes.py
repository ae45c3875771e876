"""Real processes, killed during a step."""

import json

import pytest

RUN = ("workflows", "run", "w.yaml", "--preset", "trial", "--key", "k")


@pytest.fixture
def write(cli):
    cli.write_preset("{extends: coding, plugins: {workflows: true, subagents: true, trial: true}}")
    return lambda **steps: (cli.workspace / "w.yaml").write_text(json.dumps({"steps": steps}))


def states(cli):
    shown = cli.json("workflows", "show", "k")
    return shown["state"], [step["state"] for step in shown["steps"]]


def test_a_kill_during_a_command_repeats_no_step_although_the_file_is_gone(cli, write):
    write(
        a={"run": "echo a | tee -a marks.txt"},
        b={"run": "echo b >> marks.txt; until [ -e go ]; do sleep 0.02; done; echo B", "needs": "a"},
        c={"run": "echo ${{ steps.a.output }}${{ steps.b.output }} >> marks.txt"},
    )
    process = cli.start(*RUN)
    cli.wait_for(lambda: cli.marks == ["a", "b"])
    process.kill()
    process.wait()
    (cli.workspace / "w.yaml").unlink()
    assert states(cli) == ("interrupted", ["succeeded", "interrupted", "pending"])
    cli.go()

    resumed = [cli.start("workflows", "resume", "k", "--json"), cli.start(*RUN, "--json")]

    for each in resumed:
        assert json.loads(cli.finish(each).stdout)["value"]["b"] == {"exit_code": 0, "output": "B\n"}
    assert cli.marks == ["a", "b", "aB"]
    assert states(cli) == ("succeeded", ["succeeded"] * 3)


def test_a_kill_during_an_agents_command_repeats_nothing_and_its_report_stays_text(cli, write):
    hold = {"command": "echo b >> marks.txt; until [ -e go ]; do sleep 0.02; done"}
    replies = [{"calls": [{"tool": "bash", "arguments": hold}]}, {"text": "'$(pwd)"}]
    (cli.workspace / "replies.json").write_text(json.dumps(replies))
    write(
        a={"run": "echo a >> marks.txt"},
        b={"agent": "Go", "with": {"model": "script:replies.json"}, "needs": "a"},
        c={"run": "echo ${{ steps.b.report }} >> marks.txt"},
    )
    process = cli.start(*RUN)
    cli.wait_for(lambda: cli.marks == ["a", "b"])
    process.kill()
    process.wait()
    cli.go()

    assert cli.json("workflows", "resume", "k")["ok"]
    assert cli.marks == ["a", "b", "'$(pwd)"]


def test_a_step_that_cannot_recover_is_unknown_and_nothing_follows_it(cli, write):
    write(
        a={"call": "mark", "with": {"x": 1, "crash": True}, "allow_failure": True},
        b={"call": "mark", "with": {"x": 2}, "needs": "a"},
    )
    assert cli.run(*RUN).returncode == -9

    assert cli.json("workflows", "resume", "k")["error"]["code"] == "INTERRUPTED"
    assert cli.marks == ["1"]
    assert states(cli) == ("unknown", ["unknown", "skipped"])


@pytest.mark.parametrize("commit", range(1, 10))
def test_a_kill_after_any_commit_repeats_nothing(cli, write, commit):
    cli.write_preset("plugins: {bus: true, workflows: true, trial: true}")
    write(a={"call": "mark", "with": {"x": 1}}, b={"call": "plain", "with": {"x": 2}, "needs": "a"})
    assert cli.run("call", "mark", "x=0").returncode == 0  # The commits that make the store.

    assert cli.run(*RUN, env={"KILL_AT": f"after:{commit}"}).returncode in (-9, 0)
    result = cli.json(*RUN)

    assert cli.marks == ["0", "1", "2"][: len(cli.marks)]
    assert len(cli.marks) == 3 if result["ok"] else result["error"]["code"] == "INTERRUPTED"


def test_a_step_that_needs_approval_pauses_the_command(cli, write):
    cli.write_preset("{extends: coding, plugins: {workflows: true, trial: true, policy: {ask: [plain]}}}")
    write(a={"call": "mark", "with": {"x": 1}}, b={"call": "plain", "with": {"x": 2}, "needs": "a"})

    paused = cli.run(*RUN)
    assert (paused.returncode, cli.marks) == (3, ["1"])
    assert "hostbus workflows resume k" in paused.stderr
    cli.run("approve", cli.json("approvals")[0]["id"])

    assert cli.run("workflows", "resume", "k").returncode == 0
    assert cli.marks == ["1", "2"]


def test_a_mistake_is_a_usage_error_that_leaves_the_key_free(cli, write):
    write(a={"call": "mark", "with": {"x": 1}, "needs": "a"})
    refused = cli.run(*RUN)
    assert (refused.returncode, refused.stderr) == (2, "w.yaml:1: steps.a: is in a cycle: a needs a\n")

    write(a={"call": "mark", "with": {"x": 1}})
    assert cli.json(*RUN)["ok"]


def test_a_cancel_after_a_crash_admits_that_a_step_was_cut_off(cli, write):
    write(a={"call": "mark", "with": {"x": 1, "crash": True}})
    assert cli.run(*RUN).returncode == -9

    assert cli.run("jobs", "cancel", "k").stdout == "k: unknown\n"
