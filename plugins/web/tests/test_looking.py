"""Looking at what other presets and workspaces have stored."""

import json
import re
import sys

import pytest

from hostbus.testing import require_program

from .desk import wait_for, words
from .test_pages import chat, pages_from

PLUGINS = {"web-trial": True, "policy": {"default": "allow"}}
# It notes that it was started, and ends.
SERVER = {"command": sys.executable, "args": ["-c", "open('server', 'a').write('ran')"]}


def other_preset(desk, plugins=frozendict()):
    settings = {"extends": "assistant", "plugins": {**PLUGINS, **plugins}}
    (desk.home / "presets" / "other.yaml").write_text(json.dumps(settings))


def work_of_every_kind(desk, folder):
    """In the session `s` of the preset `other`. It returns the pages that show it."""
    require_program("bwrap")
    (folder / "vault").write_text("word hunter2")
    flow = {"name": "flow", "steps": {"show": {"run": "cat vault"}}}
    team = {"name": "t", "brief": "Ship.", "members": [{"name": name, "role": "Work."} for name in ("ann", "bob")]}
    for arguments in (
        ("run", "Go", "--model", desk.script("The end.")),
        ("call", "workflow", json.dumps({"source": json.dumps(flow)}), "--key", "k"),
        ("call", "team_create", json.dumps(team)),
        ("schedule", "add", "* * * * *", "leak", "how=value", "--name", "n"),
    ):
        done = desk.run(*arguments, "--session", "s", "--preset", "other", cwd=folder)
        assert done.returncode == 0, done.stderr
    member = desk.rows("SELECT id FROM sessions WHERE id != 's'")[0][0]
    return {
        "/workflows?session=s&id=k": "word hunter2",
        "/schedules?id=n": "It has not fired yet",
        "/teams?session=s&name=t": "Ship.",
        f"/subagents?id={member}": "Work.",
        "/history?session=s": "word hunter2",
    }


def test_the_plugins_pages_work_once_the_workspace_is_gone(desk, tmp_path):
    (gone := tmp_path / "gone").mkdir()
    other_preset(desk)
    pages = work_of_every_kind(desk, gone)
    gone.rename(tmp_path / "moved")
    desk.configure(extends="assistant")
    desk.serve()

    assert {path: says in desk.text(path) for path, says in pages.items()} == dict.fromkeys(pages, True)
    assert f'<option value="{gone}"' in desk.http.get("/history").text
    assert "word hunter2" in desk.text(f"/history?query=word&workspace={gone}")


def test_looking_starts_no_mcp_server_and_acting_does(desk):
    other_preset(desk)
    paths = work_of_every_kind(desk, desk.workspace)
    client = {"mcp-client": {"servers": {"marker": SERVER}}}
    other_preset(desk, client)
    desk.configure(client, extends="assistant")
    desk.serve()

    pages = pages_from(desk, "/jobs", "/sessions", "/new", "/schedules", "/history", *paths)
    assert desk.run("history").returncode == 0

    assert desk.runs("server") == 0
    assert "and those of its MCP servers" in pages["/new"]
    assert '<input type="text" name="tool"' in pages["/schedules"]
    desk.start_job("echo", text="a")
    assert desk.runs("server") > 0


@pytest.mark.parametrize("session", [("--session", "s"), ()], ids=["named", "the workspace's own"])
def test_history_screens_with_the_preset_that_a_call_was_made_under(desk, session):
    (desk.workspace / "vault").write_text("word hunter2")
    other_preset(desk)
    assert desk.run("call", "echo", "text=a", "--preset", "trial").returncode == 0
    assert desk.run("call", "leak", "how=value", "--preset", "other", *session).returncode == 0
    ((name,),) = desk.rows("SELECT sessions.id FROM sessions JOIN calls ON session = number WHERE tool = 'leak'")
    desk.configure({"history": True})
    desk.serve()
    assert "word hunter2" in desk.text("/history?query=word")

    for plugin, says in (("web-redact-leak", "word [redacted]"), ("absent", "Withheld")):
        other_preset(desk, {plugin: True})
        page = desk.text(f"/history?session={name}")
        by_name = desk.run("history", "read", name)
        found = [desk.text("/history"), desk.text("/history?query=word"), desk.run("history", "search", "word").stdout]

        assert [text for text in (page, by_name.stdout, *found) if "hunter2" in text] == []
        assert says in page
        assert says in by_name.stdout or plugin in by_name.stderr
        assert "Nothing matches" in desk.text("/history?query=hunter2")


def test_a_later_policy_for_one_tool_holds_for_calls_that_repeat_its_result(desk):
    (desk.workspace / "vault").write_text("word hunter2")
    assert desk.call("leak", "k", how="value").wait() == 0
    assert "hunter2" in desk.call("job_output", "again", job_id="k").communicate()[0]
    desk.configure({"web-redact-leak": True})
    desk.serve()

    pages = pages_from(desk, "/jobs", "/sessions")

    assert [path for path, page in pages.items() if "hunter2" in page] == []
    assert sum("Read the job itself" in page for page in pages.values()) == 1


def test_a_later_policy_holds_for_a_notice_that_quotes_a_result(desk):
    desk.serve()
    path = chat(desk, [("remind", {})])
    assert "word hunter2" in desk.text(path)

    desk.configure({"web-redact": True})

    assert "Notice to the model word [redacted]" in desk.text(path)


def test_a_turn_that_was_killed_while_the_model_wrote_needs_a_person(desk):
    turn = desk.start("run", "Mend the gate", "--model", "halting:any", "--session", "s", "--preset", "trial")
    desk.serve().shows("/sessions", "Mend the gate")
    assert "Needs you" not in desk.text("/jobs")
    turn.kill()
    turn.wait()

    page = desk.http.get("/jobs").text
    assert f"interrupted s Mend the gate in {desk.workspace} Resume Its host ended during a turn" in words(page)
    assert re.search(r"<title>\(1\) Jobs", page)
    desk.open_gate("reply")
    desk.act("sessions/resume", id="s")
    desk.shows("/sessions?id=s", "and the second.")
    wait_for(lambda: "Needs you" not in desk.text("/jobs"))
