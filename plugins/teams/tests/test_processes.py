"""Real processes, real commands and a model server that counts requests."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from loopback import Use

from ...subagents.tests.cast import gated_command

README = Path(__file__).parents[1].joinpath("README.md").read_text()


def create(stage):
    (stage.workspace / "review.yaml").write_text(re.search(r"(?s)```yaml\n(.*?)```", README)[1])
    return stage.run("teams", "create", "review.yaml", "--preset", stage.preset)


@pytest.mark.parametrize("mode", ["round-robin", "parallel"])
def test_a_host_killed_during_a_round_resumes_with_no_repeat(stage, mode):
    stage.scripts = {
        "author": [[Use("bash", {"command": "echo author >> marks.txt"})], "a1", "a2"],
        "critic": [[Use("bash", {"command": gated_command("critic")})], "c1", "c2"],
    }
    create(stage)
    first = stage.start("teams", "run", "review", "--rounds", 2, "--mode", mode)
    stage.wait_for(lambda: "critic" in stage.marks and stage.json("teams")[0]["post_count"])
    first.kill()
    stage.finish(first)
    assert stage.json("teams")[0]["state"] == "interrupted"

    stage.go()
    resumed = stage.json("teams", "resume", "review")["value"]

    assert sorted(post["text"] for post in resumed["posts"]) == ["a1", "a2", "c1", "c2"]
    assert (sorted(stage.marks), stage.asked) == (["author", "critic"], {"author": 3, "critic": 3})


def test_a_value_that_a_policy_has_replaced_is_printed_as_it_is(stage, tmp_path_factory):
    create(stage)
    site = tmp_path_factory.mktemp("site")
    (installed := site / "gag-1.dist-info").mkdir()
    (installed / "entry_points.txt").write_text("[hostbus]\ngag = gag")
    (installed / "METADATA").write_text("Name: gag\nVersion: 1")
    hook = "@hostbus.hookimpl\ndef hostbus_post_execute():\n    return hostbus.Result('[gone]')"
    (site / "gag.py").write_text(f"import hostbus\n{hook}")
    stage.configure(gag=True)

    done = stage.run("teams", "pause", "review", env={"PYTHONPATH": str(site)})

    assert (done.returncode, done.stdout) == (0, "[gone]\n"), done


def test_the_readmes_commands_work(stage):
    stage.scripts = {"author": ["a1", "a2"], "critic": ["c1", "c2", "in confidence"]}
    assert create(stage).returncode == 0
    lines = re.search(r"(?s)```sh\n(.*?)```", README)[1].splitlines()[1:]

    done = {words[2]: stage.run(*words[1:]) for words in (shlex.split(line, comments=True) for line in lines)}

    assert [each for each in done.values() if each.returncode] == []
    assert done["ask"].stdout == "in confidence\n"
    assert re.findall(r"(?m)^    (\w.*)", done["read"].stdout) == ["Start with the parser.", "a1", "c1", "a2", "c2"]
    assert stage.json("teams")[0]["state"] == "closed"


@pytest.mark.parametrize("member", ["{name: b, rol: r}", "{name: A, role: r}"])
def test_a_fault_in_a_team_file_is_named_by_its_line(stage, member):
    (stage.workspace / "bad.yaml").write_text(f"name: t\nbrief: b\nmembers:\n- {{name: a, role: r}}\n- {member}\n")

    done = stage.run("teams", "create", "bad.yaml", "--preset", stage.preset)

    assert (done.returncode, "bad.yaml:5" in done.stderr) == (2, True)


def test_a_kill_after_any_commit_changes_nothing_that_a_model_or_the_log_shows(tmp_path):
    command = [sys.executable, Path(__file__).with_name("sweep.py")]

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    *resumed, unbroken = map(json.loads, done.stdout.splitlines())
    assert unbroken["posts"] == ["first", "first", "second", "second"]
    assert len(resumed) > 50
    assert [(number, each) for number, each in enumerate(resumed, 1) if each != unbroken] == []
