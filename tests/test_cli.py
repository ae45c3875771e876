import json
import os
import pty
import signal
import subprocess

import pytest

import hostbus


def imported(cli, *arguments):
    lines = cli.run(*arguments, env={"PYTHONVERBOSE": "1"}).stderr.splitlines()
    return {line.split("'")[1].partition(".")[0] for line in lines if line.startswith("import '")}


def test_help_loads_no_plugin_and_a_call_only_those_of_its_preset(cli):
    for_help, for_call = imported(cli, "--help"), imported(cli, "call", "mark", "x=1")

    assert {name for name in for_help if name.startswith(("hostbus", "trial", "cattrs", "asyncio"))} == {"hostbus"}
    plugins = {name.removeprefix("hostbus_") for name in for_call if name.startswith(("hostbus_", "trial"))}
    assert plugins == {"commands", "terminal", "agent", "jobs", "bus", "trial_plugin"}
    assert not for_call & {"openai", "anthropic", "rich", "pytest", "jsonschema"}


@pytest.mark.parametrize("words", [['{"x": 7}'], ["x=7"], ['\ufeff {"x": 7}\r\n']])
def test_arguments_are_json_or_pairs(cli, words):
    assert cli.json("call", "mark", *words) == {"ok": True, "value": {"x": 7}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_arguments_come_from_stdin_as_any_editor_saved_them(cli, encoding):
    (cli.workspace / "in.json").write_text('\r\n{"x": 7}\r\n', encoding=encoding)
    with (cli.workspace / "in.json").open() as file:
        assert cli.json("call", "mark", "-", stdin=file)["value"] == {"x": 7}


def test_a_pair_stays_text_where_the_parameter_is_text(cli):
    (cli.workspace / "123").write_text("\x1b[2Jhello\n")

    shown = cli.run("call", "read", "file_path=123", "limit=1", "--preset", "xiaohe").stdout
    assert shown == "1\t\\x1b[2Jhello\n"


@pytest.mark.parametrize(
    ("arguments", "exit_code", "code"),
    [
        (["call", "nope"], 1, "UNKNOWN_TOOL"),
        (["call", "mark", "x=one"], 1, "INVALID_INPUT"),
        (["call", "mark", '{"x": '], 1, "INVALID_JSON"),
        (["call", "mark", "x=1", "--key", "no spaces"], 1, "INVALID_ID"),
        (["call", "mark", "x=1", "x=2"], 2, "CONFIGURATION"),
        (["call", "mark", "x=1", "--preset", "nope"], 2, "CONFIGURATION"),
        (["call", "mark", "x=1", "--session", ""], 2, "CONFIGURATION"),
        (["run", "go"], 2, "CONFIGURATION"),
        (["run", "go", "--model", "gpt"], 2, "CONFIGURATION"),
        (["run", "go", "--model", "opnai:x"], 2, "CONFIGURATION"),
        (["resume", "nope"], 2, "CONFIGURATION"),
        (["jobs", "show", "nope"], 2, "CONFIGURATION"),
    ],
)
def test_a_mistake_is_one_message_and_an_exit_code(cli, arguments, exit_code, code):
    done = cli.run(*arguments, "--json")

    assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (exit_code, code)
    assert ("Traceback" in done.stderr, cli.marks) == (False, [])


def test_run_prints_only_the_answer_on_stdout_and_progress_as_plain_lines(cli):
    cli.go()
    done = cli.run("run", "go", "--model", cli.script([("slow", {"x": 1})], "All \x1b[31mdone"))

    assert (done.returncode, done.stdout) == (0, "All \\x1b[31mdone\n")
    assert ("slow: 50% half way\n" in done.stderr, "2 model requests" in done.stderr) == (True, True)
    assert "\x1b" not in done.stderr


def test_a_terminal_gets_a_live_bar_and_ctrl_c_cancels(cli):
    ours, theirs = pty.openpty()
    process = cli.start("call", "slow", "x=1", "--json", stderr=theirs, env={"TERM": "xterm"})
    screen = b""
    while b"half way" not in screen:
        screen += os.read(ours, 4096)
    process.send_signal(signal.SIGINT)
    done = cli.finish(process)
    os.close(ours)
    os.close(theirs)

    assert ("━".encode() in screen, done.returncode) == (True, 130)
    assert (json.loads(done.stdout)["error"]["code"], cli.json("jobs")[0]["state"]) == ("CANCELLED", "cancelled")


def test_a_thread_that_never_ends_does_not_keep_the_process(cli):
    cli.write_preset("plugins: {bus: {grace_seconds: 0.1}, trial: true}")
    process = cli.start("call", "mark", "x=1", "hold=true")
    cli.wait_for(lambda: cli.marks)
    process.send_signal(signal.SIGINT)

    assert (cli.finish(process).returncode, cli.json("jobs")[0]["error"]) == (130, "CANCELLATION_UNCONFIRMED")


def test_a_closed_pipe_is_no_traceback(cli):
    reader = subprocess.Popen(["true"], stdin=subprocess.PIPE)
    reader.wait()
    with reader.stdin:
        assert cli.run("config", stdout=reader.stdin).stderr == ""


def test_config_says_where_each_value_came_from(cli):
    (path := cli.workspace / "mine.yaml").write_text("extends: xiaohe\nplugins:\n  bus:\n    concurrency: 9\n")

    shown = cli.json("config", "--preset", path)

    origins, bus = shown["origins"], shown["preset"]["plugins"]["bus"]
    assert (bus["concurrency"], origins["plugins.bus.concurrency"]) == (9, f"{path}:4")
    assert (bus["queue_limit"], origins["plugins.bus.queue_limit"].endswith("xiaohe.yaml:7")) == (32, True)
    assert (bus["grace_seconds"], origins["plugins.bus.grace_seconds"]) == (5, "default")
    path.write_text(cli.run("config", "--preset", path).stdout)  # What it prints is a preset.
    assert cli.json("config", "--preset", path)["preset"] == shown["preset"]


def test_sessions_are_shown_exported_and_deleted_with_their_space(cli):
    cli.run("call", "mark", "x=1", "--key", "kept")
    store = cli.home / "store.sqlite3"
    before = store.stat().st_size
    cli.run("run", "go", "--session", "big", "--model", cli.script([("steps", {})], "private words " * 50_000))

    exported = [json.loads(line) for line in cli.run("sessions", "export", "big").stdout.splitlines()]
    assert [entry.get("tool", entry["kind"]) for entry in exported] == [
        *("session", "prompt", "reply", "steps", "mark", "plain", "output", "reply")
    ]
    assert cli.json("sessions", "show", "big")["usage"]["requests"] == 2
    assert cli.json("sessions", "delete", "big") == {"deleted": ["big"]}

    assert (store.stat().st_size, b"private words" in store.read_bytes()) == (before, False)
    assert [job["job_id"] for job in cli.json("jobs")] == ["kept"]


def test_a_session_follows_the_current_folder_unless_it_has_unfinished_work(cli):
    first = cli.workspace
    cli.run("call", "again", "x=1", "crash=true", "--session", "s")
    cli.workspace = first / "other"
    cli.workspace.mkdir()

    assert "so it stays there" in cli.run("call", "job_output", "job_id=x", "--session", "s").stderr
    cli.go()
    assert (cli.run("resume", "s").returncode, cli.json("sessions")[0]["workspace"]) == (0, str(first))
    cli.run("call", "mark", "x=2", "--session", "s")
    assert cli.json("sessions")[0]["workspace"] == str(cli.workspace)


def test_ctrl_c_is_heard_while_waiting_for_stdin_and_twice_ends_a_blocked_loop(cli):
    reading = cli.start("call", "mark", "-", stdin=subprocess.PIPE)
    reading.stdin.write(" " * 200_000)  # More than the pipe holds, so it is being read.
    reading.send_signal(signal.SIGINT)
    assert reading.wait(60) == 130

    blocked = cli.start("call", "block")
    cli.wait_for(lambda: cli.marks)
    cli.wait_for(lambda: blocked.send_signal(signal.SIGINT) or blocked.poll())
    assert blocked.returncode == 130


def test_call_waits_for_a_background_job_that_leaving_would_cancel_and_keeps_stdout_clean(cli):
    assert cli.json("call", "noisy")["value"]["state"] == "succeeded"


def test_options_count_before_a_subcommand_and_an_empty_preset_is_no_default(cli):
    cli.run("call", "mark", "x=1", "--key", "k")

    assert json.loads(cli.run("jobs", "--json", "show", "k").stdout)["state"] == "succeeded"
    assert cli.run("jobs", "--session", "other", "cancel", "k").returncode == 2
    assert cli.run("call", "mark", "x=1", "--preset", "").returncode == 2


async def test_a_session_that_was_deleted_under_a_host_says_so(open_session, run_hostbus):
    session = await open_session("xiaohe", session="s")
    run_hostbus("sessions", "delete", "s")

    assert (await session.call("test", {"delayMs": 0, "fail": False})).error.code == "SESSION_DELETED"
    with pytest.raises(hostbus.StoreError, match="has been deleted"):
        await session.resume()


def test_a_misspelt_command_gets_a_suggestion(cli):
    done = cli.run("schedules")

    assert (done.returncode, "'schedule'" in done.stderr) == (2, True)
