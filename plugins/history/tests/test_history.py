import asyncio
import json
import math
import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import hostbus
from hostbus import ToolError, delete_session
from hostbus_bus import handler
from hostbus_history import index
from hostbus_history.periods import period
from hostbus_history.words import Query
from hostbus_script import ScriptedModel, use
from kit import Gates, code, plugin, request, send

ON = {"plugins": {"history": True}}
OFF = {"plugins": {"bus": True}}
NOTHING = "Nothing matches"


@handler
async def echo(text: str) -> dict[str, str]:
    return {"output": text[::-1]}


ECHO = plugin(echo)


def redacting(secret, tool):
    async def post_execute(call, result):
        return (
            hostbus.Result(json.loads(json.dumps(result.value).replace(secret, "***"))) if call.tool == tool else None
        )

    return plugin(name="redact", post_execute=post_execute)


async def said(session, *texts):
    for text in texts:
        session.log.add_message("prompt", json.dumps({"text": text}))
    await session.host.store.flush()


async def ask(asker, /, **arguments):
    result = await asker.call("history", arguments)
    assert result.ok, result.error
    return result.value


async def pages(asker, /, **arguments):
    while True:
        text, _, more = (await ask(asker, **arguments)).partition("\n\n[For more, repeat this with ")
        yield text
        if not more:
            return
        arguments |= {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", more)}


def first_entry(text):
    return int(re.search(r"entry (\d+)", text)[1])


async def test_a_session_from_before_the_plugin_was_on_is_found_and_read(open_session):
    old = await open_session(OFF, plugins=[ECHO], session="old")
    await old.run("Why do deploys fail?", model=ScriptedModel([[use("echo", {"text": "tuoemit\nssh"})], "The proxy."]))
    session = await open_session(ON)

    assert re.fullmatch(r"old  \S+ \S+  Why do deploys fail\?", await ask(session))
    assert re.fullmatch(r"\[session old, entry \d+, .*, prompt]\nWhy do .*", await ask(session, query="FAILED deploy"))
    hit = await ask(session, query="timeout")
    assert re.sub(r"\[entry .*, ", "[", await ask(session, session="old", entry=first_entry(hit))) == (
        "[call]\necho\ntext: tuoemit\nssh\n→ output: hss\ntimeout\n\n[reply]\nThe proxy."
    )
    assert (await ask(session, query="timeout")) == hit  # The search before is no hit.
    assert NOTHING in await ask(session, query="deploy proxy")


@pytest.mark.parametrize("store", ["disk", "memory"])
async def test_a_call_is_found_while_it_runs_and_its_result_once_it_has_one(open_session, store):
    gates = Gates()
    session = await open_session({"plugins": {"bus": True, "history": True}, "store": store}, plugins=[gates.plugin])
    running = asyncio.create_task(session.call("gated", {"name": "walrus"}))
    await gates.entered("walrus")

    assert "No result yet" in await ask(session, query="walrus")
    gates.open("walrus")
    await running
    assert (await ask(session, query="done")).count("walrus done") == 1
    assert NOTHING in await ask(session, query="yet")


@pytest.mark.parametrize(
    ("text", "found", "not_found"),
    [
        ("迁移数据库之前，先备份。", ["数", "数据", "数据库", "备份 迁移", "之前，先"], ["据数", "前先", "数库", "猫"]),
        ("用Python3写脚本", ["python3", "用Python3", "写", "ＰＹＴＨＯＮ３"], ["python2"]),
        ("データベースを移行、서버를 고쳤다", ["移行", "データ", "서버"], ["行移"]),
        ("Café ⚠️warning \x1b[31merror\x1b[0m", ["cafe", "CAFÉ", "warning", "error"], ["31m"]),
        ("see src/app_main.py now", ["app_main.py", "src/app", '"see src"', "now --- see"], ['"src see"', "ap"]),
        (
            "cats OR dogs NOT text:x",
            ["OR", "NOT text:x", '"cats', "cats*", "^dogs", "(cats)"],
            ["cats AND dogs", "ca*"],
        ),
    ],
)
async def test_words_are_found_in_any_script_and_stay_text(open_session, text, found, not_found):
    session = await open_session(ON)
    await said(session, text)

    assert [query for query in found + not_found if NOTHING not in await ask(session, query=query)] == found


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.text(st.one_of(st.sampled_from("\"'*^:(){}+-, \0ANDORa数，"), st.characters()), max_size=20))
def test_no_query_is_a_syntax_error(text):
    try:
        query = Query.parse(text)
    except hostbus.ToolError as error:
        assert error.code == "INVALID_INPUT"  # noqa: PT017
    else:
        assert not query.matches("zzzz")


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.text("数据库迁移の한", min_size=1, max_size=400), st.integers(0, 399), st.integers(1, 4))
def test_any_run_of_chinese_characters_is_found_and_shown(text, start, length):
    word = text[start % len(text) :][:length]

    assert Query.parse(word).matches(text)
    assert word in Query.parse(word).snippets([text])[0]


async def test_hits_come_best_first_in_pages_with_the_matching_line(open_session):
    session = await open_session(ON)
    await said(session, "padding " * 9000 + "the kiwi is here " + "padding " * 9000, *(f"kiwi n{n}" for n in range(24)))

    found = [text async for text in pages(session, query="kiwi")]

    assert [text.count("[session") for text in found] == [10, 10, 5]
    assert len(set(re.findall(r"kiwi n\d+", "".join(found)))) == 24
    assert re.fullmatch(r"….{0,300}the kiwi is here.{0,300}…", found[-1].splitlines()[-1])


async def test_pages_hold_the_whole_session_and_fit_what_a_model_is_shown(open_session):
    session = await open_session(ON, session="long")
    texts = ["a", "汉" * 50_000, *(f"m{n}" for n in range(1500)), "z" * 39_920, "y" * 39_921, "end"]
    await said(session, *texts)

    read = [text async for text in pages(session, session="long")]

    assert max(len(text.encode()) for text in read) < hostbus.MAX_SHOWN_BYTES - 100
    assert re.sub(r"\[entry .*]|\n", "", "".join(read)) == "".join(texts)


async def test_sessions_are_listed_in_pages_with_the_last_used_first(open_session):
    session = await open_session(ON)
    for number in range(35):
        await said(await session.host.session(f"s{number}"), "hello")

    listed = [text async for text in pages(session)]

    assert re.findall(r"(?m)^s(\d+)", "\n".join(listed)) == [str(number) for number in reversed(range(35))]


async def test_session_and_dates_narrow_a_search_a_reading_and_a_list(open_session):
    session = await open_session(ON)
    for name, when in [("one", "2026-03-01T00:00"), ("two", "2026-03-02T23:59:59"), ("three", "2026-03-03T00:00")]:
        row = ((await session.host.session(name)).number, datetime.fromisoformat(when).timestamp())
        sql = """INSERT INTO messages VALUES (NULL, ?, ?, 'prompt', '{"text": "plum"}')"""
        await session.host.store.write(lambda db, row=row, sql=sql: db.execute(sql, row))

    async def sessions(**arguments):
        return re.findall(r"one|two|three", await ask(session, **arguments))

    assert await sessions(query="plum", session="two") == ["two"]
    assert await sessions(query="plum", since="2026-03-01", until="2026-03-02") == ["two", "one"]
    assert await sessions(since="2026-03-02T12:00") == ["three", "two"]
    assert await ask(session, session="three", until="2026-03-02") == "No entries."


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"since": "01/02/2026"}, "since is a date such as"),
        ({"until": "2026-02-30"}, "until is a date such as"),
        ({"since": "2026-03-02", "until": "2026-03-01"}, "Swap them"),
        ({"query": "***"}, "Put a word"),
        ({"query": "a" * 1001}, "at most 1000"),
        ({"entry": 3}, "give its session"),
        ({"session": "nowhere"}, "no session 'nowhere'"),
        ({"session": "here", "entry": 99}, "no entry 99"),
    ],
)
async def test_bad_input_is_named(open_session, arguments, words):
    session = await open_session(ON, session="here")

    assert words in (await session.call("history", arguments)).error.message


async def test_another_workspace_is_never_shown(open_session, hostbus_home, tmp_path):
    session = await open_session(ON, session="mine")
    (inner := tmp_path / "inner").mkdir()
    async with hostbus.open_host(session.host.preset.name, home=hostbus_home, workspace=inner) as host:
        await said(theirs := await host.session("theirs"), "mango")
        entry = first_entry(await ask(theirs, query="mango"))

    assert NOTHING in await ask(session, query="mango")
    assert await ask(session) == "No sessions."
    for arguments in [
        {"session": "theirs"},
        {"session": "theirs", "query": "mango"},
        {"session": "mine", "entry": entry},
    ]:
        assert code(await session.call("history", arguments)) == "NOT_FOUND"


async def test_a_model_finds_only_what_has_left_its_context(open_session):
    session = await open_session(ON)
    await said(session, "the old lemon")
    session.log.add_message("summary", json.dumps({"text": "notes", "keep": 0}))
    model = ScriptedModel([[use("history", {"query": "lemon"})], "done"])

    await session.run("the new lemon", model=model)

    assert re.findall(r"the \w+ lemon", model.requests[-1].messages[-1].text) == ["the old lemon"]
    assert len(model.requests) == 2  # No summary is made.


async def test_a_deleted_session_leaves_no_word_in_the_index_or_its_free_space(open_session, run_hostbus, hostbus_home):
    session = await open_session(ON)
    kept, doomed = [await session.host.session(name) for name in ("kept", "doomed")]
    for number in range(40):  # Enough rounds for the index to merge.
        await said(kept, *(f"fig w{number}x{each}" for each in range(30)))
        await said(doomed, f"fig QQZEBRA{number}")  # Only the index has it in lower case.
        await index.catch_up(session.host.store)

    assert run_hostbus("sessions", "delete", "doomed").returncode == 0
    await session.host.close()

    stored = b"".join(path.read_bytes() for path in hostbus_home.glob("store.sqlite3*"))
    assert (b"w39x29" in stored, b"zebra" in stored) == (True, False)
    with closing(sqlite3.connect(hostbus_home / "store.sqlite3")) as db:
        db.execute("INSERT INTO history_words (history_words) VALUES ('integrity-check')")
        assert db.execute("SELECT count(*) FROM history_words('fig')").fetchone() == (1200,)


async def test_what_is_logged_in_a_deleted_sessions_place_is_found(open_session):
    host = (await open_session(OFF, plugins=[ECHO])).host
    for name in ("first", "second"):
        await said(session := await host.session(name), f"{name} prompt")
        await session.call("echo", {"text": name})
        await index.catch_up(host.store)
        if name == "first":
            await delete_session(host.store, name)

    reader = await open_session(ON)
    assert (await ask(reader, query="second")).count("[session second") == 2
    assert NOTHING in await ask(reader, query="first")


async def test_indexing_in_many_steps_from_two_hosts_misses_and_repeats_nothing(open_session, monkeypatch):
    monkeypatch.setattr(index, "_BATCH_CHARACTERS", 0)
    one, two = await open_session(ON), await open_session(ON)
    await said(one, *(f"n{number}" for number in range(30)))

    await asyncio.gather(ask(one), ask(two))

    assert re.findall(r"(?m)^n(\d+)", await ask(two, session=one.id)) == [str(number) for number in range(30)]


async def test_logging_does_no_work_for_the_index(open_session):
    session = await open_session({"plugins": {"bus": True, "history": True}}, plugins=[ECHO])
    await ask(session)

    await session.run("go", model=ScriptedModel([[use("echo", {"text": "a"})], "done"]))

    assert session.host.store.read("SELECT * FROM history_entries") == []


async def test_a_policy_that_is_switched_on_later_holds_for_hits_and_pages(open_session):
    old = await open_session(OFF, plugins=[ECHO], session="old")
    await old.call("echo", {"text": "2retnuh yek"})
    await send(old, request("by-message", "echo", text="2retnuh rehto"))
    await old.call("job_output", {"job_id": "by-message"})
    assert (await ask(await open_session(ON), query="hunter2")).count("[session") == 3

    session = await open_session(ON, plugins=[redacting("hunter2", "echo")])

    assert "key ***" in await ask(session, query="key")
    assert NOTHING in await ask(session, query="hunter2")
    assert "hunter2" not in await ask(session, session="old") + await ask(session)


def install_redactor(folder, monkeypatch):
    """The plugin `history-redact`, for processes that are started from now on."""
    (about := folder / "history_redact-0.dist-info").mkdir()
    (about / "METADATA").write_text("Name: history-redact\nVersion: 0\n")
    (about / "entry_points.txt").write_text("[hostbus]\nhistory-redact = history_redact\n")
    (folder / "history_redact.py").write_text(
        "import hostbus\n"
        "@hostbus.hookimpl\n"
        "def hostbus_post_execute(call, result):\n"
        "    return hostbus.Result(result.value.replace('hunter2', '***')) if call.tool == 'read' else None\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(folder))


@pytest.mark.parametrize("session", [("--session", "old"), ()], ids=["named", "the workspace's own"])
def test_the_tool_screens_with_the_preset_that_a_call_was_made_under(
    run_hostbus, hostbus_home, tmp_path, monkeypatch, session
):
    def search(query):
        return run_hostbus("call", "history", f"query={query}", "--preset", reader).stdout

    install_redactor(hostbus_home, monkeypatch)
    (reader := hostbus_home / "reader.yaml").write_text(json.dumps(ON))
    (theirs := hostbus_home / "theirs.yaml").write_text("extends: coding")
    (tmp_path / "vault").write_text("key hunter2")
    run_hostbus("call", "read", "file_path=vault", "--preset", theirs, *session)
    assert "key hunter2" in search("key")

    theirs.write_text("{extends: coding, plugins: {history-redact: true}}")
    assert "key ***" in search("key")
    assert NOTHING in search("hunter2")
    for unusable in ("plugins: {absent: true}", "{store: memory, plugins: {history-redact: true}}"):
        theirs.write_text(unusable)
        assert NOTHING in search("hunter2")


def test_a_summary_of_calls_under_several_presets_has_passed_them_all(run_hostbus, hostbus_home, tmp_path, monkeypatch):
    install_redactor(hostbus_home, monkeypatch)
    (theirs := hostbus_home / "theirs.yaml").write_text("{extends: coding, plugins: {history-redact: true}}")
    (script := hostbus_home / "script.json").write_text('[{"text": "A file was read."}]')
    (tmp_path / "vault").write_text("key hunter2")
    run_hostbus("call", "read", "file_path=vault", "--preset", theirs)
    name = run_hostbus("history").stdout.split()[0]

    assert "A file was read." in run_hostbus("history", "summarize", name, "--model", f"script:{script}").stdout


@pytest.mark.parametrize("extended", [False, True])
async def test_the_tool_loads_no_preset_that_a_model_could_have_written(open_session, tmp_path, extended):
    (preset := tmp_path / "hostbus.yaml").write_text(json.dumps({"plugins": {"bus": True, "history": True}}))
    old = await open_session({"extends": str(preset)} if extended else preset, plugins=[ECHO], session="old")
    await old.call("echo", {"text": "nolem"})

    assert "melon" in await ask(old, session="old")
    shown = await ask(await open_session(ON), session="old")
    assert ("is in the workspace" in shown, "melon" in shown) == (True, False)


async def test_a_policy_sees_an_entry_before_it_is_cut(open_session):
    session = await open_session(ON, plugins=[redacting("hunter2", "history")], session="s")
    await said(session, "x" * 39_916 + "hunter2" + "x" * 10)

    assert "hun" not in "".join([text async for text in pages(session, session="s")])


async def test_a_policy_that_saw_a_result_is_not_asked_again_and_a_broken_one_withholds_it(open_session):
    asked = []

    async def note(call):
        asked.append(call.tool)

    async def fail(call):
        assert call.tool != "echo"

    preset = {"plugins": {"bus": True, "history": True}}
    session = await open_session(preset, plugins=[ECHO, plugin(name="noting", post_execute=note)], session="s")
    await session.call("echo", {"text": "nolem"})

    assert "melon" in await ask(session, session="s")
    assert asked.count("echo") == 1
    shown = await ask(await open_session(ON, plugins=[plugin(name="broken", post_execute=fail)]), session="s")
    assert ("POLICY_FAILED" in shown, "melon" in shown) == (True, False)


async def test_a_nested_result_that_its_parent_kept_back_is_not_shown(open_session):
    @hostbus.tool
    async def outer(call: hostbus.Call) -> bool:
        return (await call.call("echo", {"text": "tercoes"})).ok

    await (await open_session(OFF, plugins=[plugin(echo, outer)], session="old")).call("outer")

    assert (await ask(await open_session(ON), session="old")).endswith("call]\nouter\n→ true")


async def test_a_deeply_nested_result_does_not_stop_the_index(open_session):
    @hostbus.tool
    async def deep() -> object:
        return json.loads("[" * 2000 + '"core"' + "]" * 2000)

    session = await open_session(ON, plugins=[plugin(deep)])
    assert (await session.call("deep")).ok

    assert "[session" in await ask(session, query="core")


@given(st.datetimes(timezones=st.sampled_from([None, UTC])))
@example(datetime.min)
@example(datetime.max)
def test_any_day_holds_its_moments(moment):
    start, end = period(moment.date().isoformat(), f" {moment.date()} ")
    local = moment.replace(tzinfo=None).isoformat()

    assert start <= period(local, None)[0] <= end
    assert period(moment.isoformat(), None)[0] == period(None, moment.isoformat())[1]


@given(st.lists(st.sampled_from([*"-:TZW+. 09٣\0\ud800", "2026", "03", "31", "24:00"]), min_size=1).map("".join))
def test_any_text_is_a_time_or_is_named(text):
    try:
        outcome = math.isfinite(period(text, None)[0])
    except ToolError as error:
        outcome = error.message.startswith("since is a date")
    assert outcome


async def test_searches_in_a_row_do_not_pile_up_for_the_next_to_look_through(open_session):
    session = await open_session({"plugins": {"history": True}})
    for _ in range(60):
        await session.call("history", {"query": "a"})

    assert session.host.store.read("SELECT calls FROM history_progress")[0][0] >= 50
