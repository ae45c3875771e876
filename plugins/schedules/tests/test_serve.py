"""The commands, as real processes."""

import json
import re
import shlex
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

MANUAL = (Path(__file__).parents[1] / "README.md").read_text()


@pytest.fixture(autouse=True)
def preset(cli):
    (cli.home / "presets" / "assistant.yaml").write_text("{extends: coding, plugins: {schedules: true, trial: true}}")


def load(cli, **entries):
    (cli.workspace / "s.json").write_text(
        json.dumps({name: {"cron": "0 0 29 2 *"} | each for name, each in entries.items()})
    )
    assert cli.json("schedule", "load", "s.json")["ok"]


def make_due(cli, ago=1):
    with closing(sqlite3.connect(cli.home / "store.sqlite3", timeout=60)) as db, db:
        db.execute("UPDATE schedules SET next_due = unixepoch() - ?", (ago,))


def states(cli):
    return [state for (state,) in cli.rows("SELECT state FROM schedule_firings")]


def test_the_examples_of_the_manual_work(cli):
    (cli.workspace / "s.yaml").write_text(re.findall(r"(?s)```yaml\n(.*?)```", MANUAL)[0])
    added = cli.run(*shlex.split(re.findall(r"(?m)^hostbus (.*)", MANUAL)[0]))
    assert "Added backup" in added.stdout
    assert "hostbus serve" in added.stderr
    assert cli.run("schedule", "load", "s.yaml").returncode == 0
    assert cli.run("schedule", "pause", "backup").stdout == "Paused backup.\n"
    assert [(each["name"], each["state"]) for each in cli.json("schedule")] == [
        ("backup", "paused"),
        ("standup", "active"),
    ]
    assert "At 02:30 every day, Europe/Berlin time" in cli.run("schedule", "show", "backup").stdout
    assert cli.json("schedule", "remove", "backup")["ok"]
    assert cli.run("schedule", "resume", "backup").returncode == 2


@pytest.mark.parametrize(
    ("lines", "start"),
    [
        ("  cron: 61 * * * *", "s.yaml:5: b.cron: '61 * * * *' is not a cron line"),
        ("  cron: 1 * * * *\n  time_zone: Mars/Base", "s.yaml:6: b.time_zone: 'Mars/Base' is not a time zone"),
    ],
)
def test_a_mistake_in_a_file_is_named_with_its_line_and_none_is_added(cli, lines, start):
    good = "a: {cron: '@daily', tool: mark, arguments: {x: 1}}\nb:\n  tool: mark\n  arguments: {x: 1}\n"
    (cli.workspace / "s.yaml").write_text(good + lines)

    refused = cli.run("schedule", "load", "s.yaml")

    assert refused.returncode == 2
    assert refused.stderr.startswith(start)
    assert cli.rows("SELECT * FROM schedules") == []


def test_two_servers_fire_each_schedule_once(cli):
    load(cli, **{f"s{x}": {"tool": "mark" if x % 2 else "plain", "arguments": {"x": x}} for x in range(10)})
    servers = [cli.start("serve"), cli.start("serve")]
    cli.wait_for(lambda: len(cli.rows("SELECT * FROM schedulers")) == 2)

    make_due(cli)
    cli.wait_for(lambda: states(cli) == ["succeeded"] * 10)
    for server in servers:
        server.terminate()

    assert [cli.finish(server).returncode for server in servers] == [0, 0]
    assert sorted(cli.marks) == list("0123456789")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_the_next_server_gets_the_result_of_a_command_that_the_last_one_left(cli, how):
    command = "echo 1 >> marks.txt; until [ -e go ]; do sleep 0.02; done; echo released"
    load(cli, n={"tool": "bash", "arguments": {"command": command}})
    make_due(cli)
    server = cli.start("serve")
    cli.wait_for(lambda: cli.marks)
    server.send_signal(how)
    server.wait()
    assert cli.json("schedule")[0]["last"] == "interrupted"
    cli.go()

    last = json.loads(cli.run("serve", "--once", "--json").stdout.splitlines()[-1])

    assert (last["state"], json.loads(last["report"])["output"]) == ("succeeded", "released\n")
    assert cli.marks == ["1"]


def test_once_fires_what_was_queued_behind_a_firing_that_was_cut_off(cli):
    load(cli, n={"tool": "mark", "arguments": {"x": 1, "crash": True}})
    make_due(cli, ago=100)
    assert cli.run("serve", "--once").returncode == -9
    make_due(cli)

    cli.run("serve", "--once")

    assert cli.marks == ["1", "1"]


def test_a_firing_that_cannot_recover_is_unknown_and_not_repeated(cli):
    load(cli, n={"tool": "mark", "arguments": {"x": 1, "crash": True}})
    make_due(cli)

    assert [cli.run("serve", "--once").returncode for _ in range(2)] == [-9, 0]
    assert (states(cli), cli.marks) == (["unknown"], ["1"])
