"""What the pages of a real `hostbus web` show and do."""

import html
import json
import re
from pathlib import Path

import pytest

from hostbus.testing import require_program

from .desk import gated_command, wait_for, words

MARKUP = """<script>x</script><img src=x onerror="x"> '"></textarea>{{7*7}}"""


def pages_from(desk, *paths):
    """By path, the markup of every page that links lead to, but for filters and later parts of an output."""
    waiting, found = list(paths), {}
    while waiting:
        if (path := waiting.pop()) not in found and not re.search("state=|offset=[1-9]", path):
            response = desk.http.get(path)
            assert response.status_code == 200, (path, words(response.text))
            found[path] = response.text
            waiting += map(html.unescape, re.findall(r'href="(/(?:jobs|sessions|workflows)[^"]*)"', response.text))
    return found


def chat(desk, *steps, prompt="Go"):
    """The path of a new session, whose turn has ended."""
    session = desk.new_session()
    assert "error" not in desk.act("sessions/send", id=session, prompt=prompt, models=desk.script(*steps, "The end."))
    desk.shows(f"/sessions?id={session}", "The end.")
    desk.shows(f"/sessions?id={session}", f"{session} idle")
    return f"/sessions?id={session}"


def test_work_from_the_command_line_is_pushed_filtered_and_cancelled(web):
    with web.http.stream("GET", "/jobs/events") as stream:
        versions = (json.loads(line[6:])["html"] for line in stream.iter_lines() if line.startswith("data: "))
        assert "from-cli" not in next(versions)
        caller = web.call("gated", "k", name="from-cli")
        assert '<progress max="100" value="40' in next(version for version in versions if "at the gate" in version)

    for query, is_listed in {"state=running": 1, "state=failed": 0, "handler=gated": 1, "handler=echo": 0}.items():
        assert ("from-cli" in web.text(f"/jobs?{query}")) == is_listed, query
    web.act("jobs/cancel", id="k")
    assert json.loads(caller.communicate(timeout=60)[0])["error"]["code"] == "CANCELLED"


def test_nested_calls_make_a_timeline(web):
    text = web.shows(web.start_job("outer"), "outer succeeded")

    assert re.search(r"Timeline .* echo first step succeeded .* echo second step succeeded", text)


def test_long_lists_and_conversations_come_in_pages_that_leave_nothing_out(desk):
    desk.serve()
    path = chat(desk, *([("echo", {"text": f"step-{number}."})] for number in range(45)))

    for first in (path, f"{path}&tab=calls", "/jobs"):
        pages, older = [], [first]
        while older:
            pages.append(desk.http.get(html.unescape(older[0])).text)
            older = re.findall(r'href="([^"]*)">Older', pages[-1])
        steps = [int(number) for page in pages for number in set(re.findall(r"step-(\d+)\.", page))]
        assert (len(pages), sorted(steps)) == (2, list(range(45))), first


def test_markup_from_people_models_and_tools_stays_text(desk):
    desk.configure({"policy": {"default": "allow", "ask": ["leak"]}})
    desk.serve()
    links = "[a](javascript:alert(1)) ![b](http://127.0.0.1/b.png) \x1b[2J \u202e"
    chat(desk, [("echo", {"text": MARKUP}), (MARKUP, {MARKUP: MARKUP})], prompt=f"{MARKUP} {links}")
    desk.start_job("gated", name="held", says=MARKUP)
    desk.start_job("leak", how=MARKUP)
    assert desk.run("call", "echo", "text=a", "--session", MARKUP, "--key", "k", "--preset", "trial").returncode == 0

    pages = pages_from(desk, "/jobs", "/sessions")
    pages["error"] = desk.http.get("/jobs", params={"id": MARKUP}).text
    pages["filter"] = desk.http.get("/jobs", params={"handler": MARKUP}).text

    assert len(pages) > 12
    for path, page in pages.items():
        assert not re.search('<script>|<img src=x|<img src="http|onerror="|href="javascript|[\x1b\u202e]', page), path
    assert all(MARKUP in words(pages[path]) for path in ("/jobs", "/sessions"))


def test_attachments_reach_the_model_and_have_a_limit(web):
    session, binary = web.new_session(), bytes(range(256))
    message = {"id": session, "prompt": "See", "models": web.script("Seen.")}
    notes = ("files", ("notes.txt", "one\r\ntwo".encode("utf-16")))

    for size in (1001 - len(notes[1][1]), 3 << 20):
        refused = web.http.post("/sessions/send", data=message, files=[notes, ("files", ("big", b"\0" * size))])
        assert (refused.status_code, "1000" in refused.text) == (413, True)
    unmeasured = (b"a=b&" + b"c" * 900_000 + b"&" for _ in range(4))
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert web.http.post("/sessions/send", content=unmeasured, headers=form).status_code == 413
    assert not (web.workspace / ".attachments").exists()

    fitting = binary.ljust(1000 - len(notes[1][1]))
    web.act("sessions/send", files=[notes, ("files", ("../../up.bin", fitting))], **message)
    web.shows(f"/sessions?id={session}", "Seen.")
    (saved,) = web.workspace.parent.rglob("up.bin")
    assert (saved.parents[1], saved.read_bytes()) == (web.workspace / ".attachments", fitting)
    ((prompt,),) = web.rows("SELECT data ->> 'text' FROM messages WHERE kind = 'prompt' AND data LIKE '%See%'")
    assert "```\none\ntwo\n```" in prompt
    assert str(saved.relative_to(web.workspace)) in prompt


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/jobs?state=late", "A state is one of"),
        ("/jobs?before=x", "must be a whole number"),
        ("/jobs?id=absent", "There is no job"),
        ("/sessions?id=absent", "absent"),
        ("/settings?tab=absent", "The tabs of this page"),
        ("/absent", "There is no such page"),
    ],
)
def test_a_wrong_address_is_explained(web, path, cause):
    response = web.http.get(path)

    assert response.status_code in (400, 404)
    assert cause in words(response.text)


def test_a_wrong_action_is_explained_once_and_starts_nothing(web):
    session = web.new_session()

    assert "ech" in web.act("jobs/start", preset="trial", tool="ech")["error"]
    assert "JSON" in web.act("jobs/start", preset="trial", tool="echo", arguments="text")["error"]
    assert "no longer waits" in web.act("jobs/approve", id="absent")["error"]
    assert "is empty" in web.act("sessions/send", id=session, prompt=" ")["error"]
    assert "Name a model" in web.act("sessions/send", id=session, prompt="Hi")["error"]
    assert "nobody" in web.act("sessions/send", id=session, prompt="Hi", models="nobody:x")["error"]
    assert "Hi" not in web.text(f"/sessions?id={session}")
    assert "Dismiss" not in web.text("/jobs")


def test_an_answer_to_another_processs_question_resumes_its_session(desk):
    desk.configure({"policy": {"default": "ask"}})
    model = desk.script([("echo", {"text": "one"})], [("echo", {"text": "two"})], "The end.")
    assert desk.run("run", "Go", "--model", model, "--session", "s", "--preset", "trial").returncode == 3
    desk.serve()

    def question():
        return wait_for(lambda: re.search(r'jobs/approve".*?value="(\w+)"', desk.http.get("/jobs").text, re.S))[1]

    assert "The session goes on" in desk.act("jobs/approve", id=question())["message"]
    desk.shows("/jobs", '"two"')
    desk.act("jobs/deny", id=question(), reason="not today")

    text = desk.shows("/sessions?id=s", "The end.")
    assert re.search("succeeded echo one .* failed echo two .*not today", text)
    assert desk.rows("SELECT count(*) FROM bus_requests") == [(1,)]


@pytest.mark.parametrize("when", ["from the start", "added later"])
def test_every_page_shows_results_as_post_execute_leaves_them(desk, when):
    require_program("bwrap")
    desk.configure({"web-redact": when == "from the start"}, extends="assistant")
    (desk.workspace / "vault").write_text("word hunter2\n")
    (desk.workspace / "long").write_text("word hunter2\n" * 9000)
    desk.serve()
    calls = [("leak", {"how": how}) for how in ("value", "error", "traceback")]
    calls += [("read", {"file_path": "vault"}), ("bash", {"command": "cat vault"}), ("bash", {"command": "cat long"})]
    flow = ("workflow", {"source": json.dumps({"name": "flow", "steps": {"show": {"run": "cat vault"}}})})
    chat(desk, [*calls, flow])
    running = desk.start_job("bash", command=f"cat vault; {gated_command('held')}")
    desk.shows(running, "line 42")
    desk.configure({"web-redact": True}, extends="assistant")

    pages = pages_from(desk, "/jobs", "/history?query=word")

    assert [path for path, page in pages.items() if "ter2" in page] == []
    assert sum("word [redacted]" in page for page in pages.values()) >= 2 * len(calls)
    assert "word [redacted]" in pages[running]


def test_a_later_policy_holds_when_the_workspace_is_gone_and_a_broken_preset_withholds(desk, tmp_path):
    (gone := tmp_path / "gone").mkdir()
    (gone / "vault").write_text("word hunter2")
    assert desk.run("call", "leak", "how=value", "--preset", "trial", cwd=gone).returncode == 0
    gone.rename(tmp_path / "moved")
    desk.serve()

    for plugins, says in (({}, "word [redacted]"), ({"absent": True}, "withheld")):
        desk.configure({"web-redact": True} | plugins)
        pages = pages_from(desk, "/jobs", "/sessions").values()
        assert (sum("hunter2" in page for page in pages), sum(says in page for page in pages)) == (0, 2)


def test_looking_starts_recovers_and_changes_nothing(desk):
    desk.configure({"bus": {"concurrency": 1}})
    model = desk.script([("gated", {"name": "a"}), ("gated", {"name": "b"})], "The end.")
    turn = desk.start("run", "Go", "--model", model, "--session", "s", "--preset", "trial")
    wait_for(lambda: desk.runs("a") and desk.rows("SELECT count(*) FROM bus_requests") == [(2,)])
    turn.kill()
    turn.wait()
    desk.serve()
    work = "SELECT *, (SELECT count(*) FROM messages), (SELECT count(result) FROM calls) FROM bus_requests, sessions"
    before = desk.rows(work)

    pages = pages_from(desk, "/new", "/settings", "/jobs")
    desk.server.terminate()

    assert desk.server.wait() == 0
    assert "Its host ended with 2 unfinished jobs" in words(pages["/jobs"])
    assert re.search(
        "萧何 / Xiao He xiaohe .*? Tools .*?execution_bus.*? Plugins .*?handler-test", words(pages["/new"])
    )
    assert (desk.rows(work), desk.runs("a"), desk.runs("b")) == (before, 1, 0)


def test_settings_order_the_models_list_the_plugins_and_run_the_doctor(web):
    assert "PROVIDER:NAME" in web.act("settings/models", models="gpt")["error"]
    web.act("settings/models", models="openai:b\r\n\r\nanthropic:a\r\n")

    assert 'value="openai:b, anthropic:a"' in web.http.get(f"/sessions?id={web.new_session()}").text
    assert re.search("bus on .* shell off", web.text("/settings?tab=plugins"))
    web.act("settings/doctor")
    assert re.search("Verdict .* ok .*store", web.text("/settings?tab=doctor"), re.I)
    web.act("settings/models", models="")


def test_the_readmes_page_and_settings_work(desk):
    require_program("bwrap")
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    (desk.home / "web_example.py").write_text(re.findall(r"(?s)```python\n(.*?)```", readme)[0])
    desk.configure({"web-example": True}, extends="coding")
    desk.serve()
    assert "No sessions yet" in desk.text("/trials")
    session = desk.new_session()

    assert session in desk.text("/trials")
    assert desk.act("trials/test", session=session) == {"message": "Started."}
    desk.shows("/jobs", "bash make test")

    (desk.home / "presets" / "trial.yaml").write_text(re.findall(r"(?s)```yaml\n(.*?)```", readme)[0])
    assert desk.start("web", "--port", 0, "--preset", "trial").stdout.readline().startswith("https://console.example/?")
