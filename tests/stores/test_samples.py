import json
import os
import sqlite3
from compression import zstd
from contextlib import closing
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PRESET = """
extends: assistant
plugins: {bus: {concurrency: 1, retention_seconds: 9999999999}, trial: true, policy: {ask: [alone]}}
"""
TURN = [("again", {"x": 4, "hold": True}), ("mark", {"x": 5})]
WORKSPACE = "/workspace"
VIEWS = [("agents",), ("agents", "read", "scout"), ("teams",), ("teams", "read", "pair"), ("workflows", "show", "flow")]
TEAM = {"name": "pair", "brief": "Agree.", "members": [{"name": "a", "role": "Ask."}, {"name": "b", "role": "Reply."}]}
WORKFLOW = {"steps": {"one": {"call": "plain", "with": {"x": 7}}}}


def printed(cli):
    sessions = [each["id"] for each in cli.json("sessions")]
    jobs = [cli.json("jobs", "show", job["job_id"]) for job in cli.json("jobs")]
    for job in jobs:
        del job["seconds"]  # It grows while a job has not ended.
    logs = [list(map(json.loads, cli.run("sessions", "export", name).stdout.splitlines())) for name in sessions]
    schedule = cli.json("schedule", "show", "yearly")
    schedule.pop("next", None)
    views = {" ".join(view).replace("workflows", "workflow"): cli.json(*view) for view in VIEWS}
    return {"logs": logs, "jobs": jobs, "schedule": schedule, **views}


def replace_text(store, old, new):
    """Move the sample to another folder, whatever its tables are."""
    with closing(sqlite3.connect(store, autocommit=True)) as db:
        columns = "SELECT t.name, c.name, c.type FROM sqlite_schema t, pragma_table_info(t.name) c"
        for table, column, kind in db.execute(f"{columns} WHERE c.type IN ('TEXT', 'BLOB')").fetchall():
            moved = f'CAST(replace("{column}", ?1, ?2) AS {kind})'
            db.execute(f'UPDATE {table} SET "{column}" = {moved} WHERE instr("{column}", ?1)', (old, new))
        db.execute("VACUUM")


def holds(now, then):
    """Whether all that was printed then is printed now. Later releases may print more."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    return len(now) == len(then) and all(map(holds, now, then, strict=True)) if isinstance(then, list) else now == then


def write_sample(cli, folder):
    cli.run("call", "mark", "x=1", "--key", "done", "--session", "keys")
    cli.run("call", "plain", "x=2", "--key", "plain", "--session", "keys")
    for _ in range(2):
        cli.run("call", "mark", "x=3", "crash=true", "--key", "lost", "--session", "keys")
    cli.run("jobs", "resolve", "lost", "failed", "--note", "已检查")
    cli.run("call", "write", "file_path=a.txt", "content=萧何", "--session", "keys")
    cli.run("call", "alone", "x=6", "--session", "keys")
    cli.run("run", "first", "--session", "finished", "--model", cli.script([("steps", {})], "答案"))
    model, keys = cli.script("报告"), ("--session", "keys", "--preset", "trial")
    for name, document in (("team.yaml", TEAM), ("flow.yaml", WORKFLOW)):
        (cli.workspace / name).write_text(json.dumps(document))
    cli.run("call", "agent", "message=Look", "name=scout", f"model={model}", *keys)
    cli.run("teams", "create", "team.yaml", "--model", model, *keys)
    cli.run("teams", "run", "pair", "--rounds", "1")
    cli.run("workflows", "run", "flow.yaml", "--key", "flow", *keys)
    cli.run("schedule", "add", "@yearly", "plain", "x=8", "--name", "yearly", "--time-zone", "Asia/Shanghai", *keys)
    cli.run("history", "search", "答案", "--preset", "trial")
    turn = cli.start("run", "second", "--session", "killed", "--model", cli.script(TURN, "done"))
    cli.wait_for(lambda: "4" in cli.marks)
    turn.kill()
    turn.wait()
    store = cli.home / "store.sqlite3"
    replace_text(store, str(cli.workspace), WORKSPACE)
    replace_text(store, str(cli.home), "/home")
    replace_text(store, str(HERE.parents[1]), "/hostbus")
    folder.mkdir()
    (folder / "printed.json").write_text(json.dumps(printed(cli), ensure_ascii=False, indent=1) + "\n")
    (folder / "store.sqlite3.zst").write_bytes(zstd.compress(store.read_bytes()))


@pytest.mark.parametrize(
    "name", sorted({*(path.parent.name for path in HERE.glob("*/*.zst")), *os.getenv("NEW_SAMPLE", "").split()})
)
def test_a_released_store_opens_whole_and_its_work_goes_on(cli, name):
    cli.write_preset(PRESET)
    if not (HERE / name).exists():
        write_sample(cli, HERE / name)
    (store := cli.home / "store.sqlite3").write_bytes(zstd.decompress((HERE / name / "store.sqlite3.zst").read_bytes()))
    (cli.workspace / "marks.txt").write_text("")
    (cli.workspace / "a.txt").write_text("萧何")

    assert holds(printed(cli), json.loads((HERE / name / "printed.json").read_text()))

    replace_text(store, WORKSPACE, str(cli.workspace))
    cli.go()
    for tool, x, key in (("mark", 1, "done"), ("plain", 2, "plain")):
        replay = cli.json("call", tool, f"x={x}", "--key", key, "--session", "keys")
        assert (replay["value"], replay["replayed"]) == ({"x": x}, True)
    assert "alone" in cli.run("approvals").stdout
    assert cli.json("call", "undo_edit", "file_path=a.txt", "--session", "keys")["ok"]
    assert "finished" in cli.run("history", "search", "答案", "--preset", "trial").stdout
    assert cli.json("resume", "finished")["value"] == "答案"
    assert cli.json("resume", "killed", "--model", cli.script(TURN, "done"))["value"] == "done"
    assert cli.marks == ["4", "5"]
