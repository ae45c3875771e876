import json
import re
import shlex
from pathlib import Path

import pytest

from hostbus import ModelError, Reply
from hostbus_history.archive import Archive
from hostbus_history.summaries import write_summaries
from hostbus_script import ScriptedModel
from kit import plugin

ON = {"plugins": {"history": True}}
README = Path(__file__).parents[1] / "README.md"


def script(home, text):
    (home / "script.json").write_text(json.dumps([{"text": text}]))
    return f"script:{home / 'script.json'}"


def test_the_manuals_commands_work_under_a_preset_without_the_plugin(run_hostbus, hostbus_home):
    model = script(hostbus_home, "Raise the \x1b]0;proxy timeout.")
    run_hostbus("run", "The proxy 超时了", "--session", "nightly", "--preset", "xiaohe", "--model", model)
    lines = re.search(r"(?s)```sh\n(.*?)```", README.read_text())[1].replace("openai:NAME", model).splitlines()

    for line in lines:
        done = run_hostbus(*shlex.split(line, comments=True)[1:])

        assert (done.returncode, "proxy" in done.stdout, "\x1b" in done.stdout) == (0, True, False), line
    (hit,) = json.loads(run_hostbus("history", "search", "超时", "--json").stdout)["value"]["items"]
    assert (hit["session"], hit["kind"], hit["text"]) == ("nightly", "prompt", "The proxy 超时了")


@pytest.mark.parametrize("words", ["read nowhere", "--since yesterday"])
def test_bad_input_is_a_usage_error(run_hostbus, words):
    done = run_hostbus("history", *words.split())

    assert (done.returncode, words.split()[1] in done.stderr, "Traceback" in done.stderr) == (2, True, False)


async def summarised(session, *steps, again=False):
    models = [ScriptedModel([step]) for step in steps]
    made = await write_summaries(await Archive.open(session.host, session.workspace), session, models, again=again)
    return made, [request.messages[0].text for request in models[-1].requests]


def fail(request):
    raise ModelError("down")


async def test_a_summary_is_found_and_leads_back_to_its_text(open_session):
    session = await open_session(ON, session="s")
    model = ScriptedModel(["one", "two"])
    await session.run("first", model=model)
    assert await summarised(session, "Opening") == (1, ["PROMPT: first\n\nREPLY: one\n\n"])
    await session.run("second", model=model)
    assert await summarised(session, fail, "Sequel") == (1, ["PROMPT: second\n\nREPLY: two\n\n"])
    assert await summarised(session, "Nothing new") == (0, [])

    hit = (await session.call("history", {"query": "sequel"})).value
    entry = int(re.search(r"entry (\d+)", hit)[1])
    original = (await session.call("history", {"session": "s", "entry": entry})).value

    assert f"through entry {entry + 1}]\nSequel" in hit
    assert re.sub(r"\[.*]\n", "", original) == "second\n\ntwo"


async def test_a_long_session_goes_on_after_a_failure_and_can_be_summarised_again(open_session):
    session = await open_session(ON)
    for number in range(15):
        session.log.add_message("prompt", json.dumps({"text": f"p{number} " + "x" * 9000}))

    with pytest.raises(ModelError, match="wrote no summary"):
        await summarised(session, lambda request: "early" if "p0 " in request.messages[0].text else Reply())
    made, (transcript,) = await summarised(session, "late")

    assert (made, re.findall(r"p(\d+) ", transcript)) == (1, [str(number) for number in range(9, 15)])
    assert (await summarised(session, "anew", again=True))[0] == 2
    archive = await Archive.open(session.host, session.workspace)
    assert [each.text for each in await archive.summaries(session)] == ["anew"] * 2


async def test_a_summary_is_withheld_from_a_policy_that_did_not_see_its_sources(open_session):
    session = await open_session(ON)
    await session.run("go", model=ScriptedModel(["done"]))
    await summarised(session, "The key is hunter2")

    later = await open_session(ON, plugins=[plugin(name="redact", post_execute=lambda: None)])

    assert "Nothing matches" in (await later.call("history", {"query": "hunter2"})).value
