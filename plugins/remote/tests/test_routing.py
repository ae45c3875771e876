import asyncio
import json
import subprocess
import sys

import pytest

import hostbus
from hostbus.testing import eventually
from kit import code, request, send
lazy from hostbus_remote.link import Link

from .machines import answer_of, gated_command

ROUTES = {"gated": "big", "repeat": "big", "bash": "big"}


async def test_a_routed_handler_runs_on_the_node_once_for_its_key_with_progress(big, caller, tmp_path):
    session, heard = await caller(routes=ROUTES), []

    async def hear(event):
        if isinstance(event, hostbus.Progress):
            heard.append((event.percent, event.text))

    async with session.host.observe(hear):
        first = asyncio.create_task(session.call("gated", {"name": "once"}, key="k"))
        await eventually(lambda: (40, "at the gate") in heard)
        joined = asyncio.create_task(session.call("gated", {"name": "once"}, key="k"))
        big.open_gate("once")
        assert (await first).value == (await joined).value == str(big.root)

    assert (await session.call("gated", {"name": "once"}, key="k")).replayed
    assert big.runs("once") == 1
    assert not (tmp_path / "once").exists()


async def test_a_route_does_not_touch_another_host_in_the_process(big, caller, tmp_path):
    await caller(routes=ROUTES)
    (tmp_path / "here.go").touch()

    assert (await (await caller()).call("gated", {"name": "here"})).value == str(tmp_path)


async def test_messages_and_errors_are_as_for_local_work(big, caller):
    session = await caller(routes=ROUTES)

    snapshot = await send(session, request("r", "repeat", text="a", times=2))
    failed = await session.call("repeat", {"text": "a", "times": -1})

    assert (snapshot.value["state"], snapshot.value["result"]) == ("succeeded", "aa")
    assert (code(failed), failed.error.message) == ("BACKWARDS", "On the node big: Count upwards.")
    assert code(await session.call("repeat", {"text": 1, "times": 1})) == "INVALID_INPUT"


async def test_input_and_results_beyond_temporals_payload_limit_arrive_whole(big, caller):
    session, text = await caller(routes=ROUTES), "".join(f"é{number}" for number in range(140_000))

    assert (await session.call("repeat", {"text": text, "times": 9})).value == text * 9


async def test_a_background_command_has_output_and_can_be_killed(big, caller):
    session = await caller(routes=ROUTES)
    job = {"job_id": (await session.call("bash", {"command": gated_command("bg"), "background": True})).job_id}

    async with asyncio.timeout(30):
        while (page := (await session.call("job_output", job)).value)["output"] != "before\n":
            pass
    await session.call("job_kill", job)

    assert (page["state"], page["next_offset"]) == ("running", 7)
    assert (await session.call("job_wait", job)).value["state"] == "cancelled"
    assert big.requests("state")[-1] == "cancelled"


async def test_cut_output_names_the_callers_job_and_can_be_read_on(big, caller):
    session = await caller(routes=ROUTES)

    output = (await session.call("bash", {"command": "seq 100000"}, key="long")).value["output"]
    hint = output.partition("job_output(job_id=")[2].partition(")")[0]
    job_id, _, offset = hint.partition(", offset=")
    page = await session.call("job_output", {"job_id": json.loads(job_id), "offset": int(offset)})

    assert page.value["more"]
    assert page.value["output"][:100] == "".join(f"{n}\n" for n in range(1, 100001))[int(offset) :][:100]


async def test_the_model_lists_nodes_and_chooses_one_that_the_preset_names(big, caller, tmp_path):
    session = await caller(nodes=["big", "idle"])

    listed = (await session.call("nodes")).value
    there = await session.call("bash", {"command": "pwd", "node": "big"})
    here = await session.call("bash", {"command": "pwd"})

    assert [(each["node"], len(each["workers"])) for each in listed] == [("big", 1), ("idle", 0)]
    assert (there.value["output"], here.value["output"]) == (f"{big.root}\n", f"{tmp_path}\n")
    assert code(await session.call("bash", {"command": "pwd", "node": "other"})) == "INVALID_INPUT"
    assert code(await session.call("bash", {"command": "pwd", "artifacts": ["a"]})) == "INVALID_INPUT"


async def test_the_policies_of_both_ends_and_the_workers_sandbox_hold(big, caller):
    loose = {"policy": {"default": "allow", "deny": ["bash(touch *)"]}, "sandbox": {"mode": "full-access"}}
    session = await caller(nodes=["big"], plugins=loose)

    async def run(command, **more):
        return await session.call("bash", {"command": command, "node": "big", **more})

    assert code(await run("touch ours")) == "DENIED"
    assert "On the node big: Denied" in (await run("echo > theirs; sudo true")).error.message
    asked = await run("echo > full", access="full")
    assert (code(asked), "Run those commands on that node" in asked.error.message) == ("APPROVAL_REQUIRED", True)
    await run(f"echo > {big.root.parent}/outside")
    assert not [name for name in ("ours", "theirs", "full", "../outside") if (big.root / name).exists()]


async def test_work_stays_in_the_workers_roots(big, caller):
    session, second = await caller(routes=ROUTES), big.root.with_name("second")
    (big.root / "way-out").symlink_to(big.home)
    (big.root / "inner").mkdir()

    assert (await session.call("bash", {"command": "pwd", "node_root": str(second)})).value["output"] == f"{second}\n"
    for root in ("..", "way-out", "inner", str(big.home)):
        refused = await session.call("bash", {"command": "pwd", "node_root": root})
        assert "is not one of this worker's roots" in refused.error.message


async def test_a_caller_cannot_reach_the_sessions_of_a_workers_own_user(big, caller):
    big.start("call", "repeat", "text=a", "times=1", "--session=own", "--key=k", "--preset", big.preset).wait(60)
    link, address = Link(), {"session": "own", "key": "k", "root": None}
    [worker] = [name for name in await link.workers() if name.startswith("big/")]
    run = {"handler": "repeat", "input": {"text": "a", "times": 1}, "seen": {}, "cancel": False}

    for topic, question in {"run": run, "output": {"offset": 0}, "chunk": {"path": "a", "offset": 0}}.items():
        with pytest.raises(hostbus.ToolError, match="not a caller's session"):
            await link.ask(worker, topic, {"address": address, **question})


def test_a_worker_names_a_namespace_that_is_not_there(server, machine):
    node = machine(server.address)
    node.env["TEMPORAL_NAMESPACE"] = "absent"

    said = node.serve("n").worker.communicate(timeout=60)[1]

    assert node.worker.returncode
    assert said.count("\n") == 1
    assert "Namespace absent is not found" in said


async def test_an_absent_node_is_an_error_and_nothing_runs_here(caller, tmp_path):
    session = await caller(routes={"bash": "nowhere"}, absent_seconds=1)

    result = await session.call("bash", {"command": "touch ran"})

    assert code(result) == "NODE_UNAVAILABLE"
    assert "nowhere answered within 1 s" in result.error.message
    assert not (tmp_path / "ran").exists()


def test_nodes_shows_handlers_and_load(big, machine, server):
    looker = machine(server.address)
    as_json, as_table = looker.start("nodes", "--json"), looker.start("nodes")

    [status] = [each for each in answer_of(as_json) if each["node"] == "big"]

    assert (status["handlers"], status["requests"]) == (["again", "bash", "gated", "repeat"], 0)
    assert "0/128  again, bash, gated, repeat" in as_table.communicate()[0]


def test_a_second_worker_on_the_same_store_is_refused(big):
    second = big.start("worker", "--node", "big", "--root", big.root, "--preset", big.preset)

    assert "HOSTBUS_HOME of its own" in second.communicate(timeout=60)[1]
    assert second.returncode == 2


@pytest.mark.parametrize(
    ("remote", "complaint"),
    [
        ({"routes": {"bsah": "big"}}, "no handler 'bsah'"),
        ({"nodes": ["a/b"]}, "a node's name is"),
        ({"artifacts": {"mode": "patterns"}}, "go together"),
    ],
)
async def test_wrong_settings_stop_the_preset(installed, open_session, remote, complaint):
    with pytest.raises(hostbus.ConfigError, match=complaint):
        await open_session({"extends": "coding", "plugins": {"remote": remote}})


def run_main(folder, prelude, *arguments):
    (folder / "p.yaml").write_text("{extends: coding, plugins: {remote: {nodes: [big]}}}")
    program = f"import sys, atexit; {prelude}; from hostbus.cli import main; main()"
    return subprocess.run([sys.executable, "-c", program, *arguments], cwd=folder, capture_output=True, text=True)


CALL = ["call", "bash", "command=true", "--preset", "./p.yaml"]


def test_local_work_does_not_import_temporalio(installed, hostbus_home, tmp_path):
    done = run_main(tmp_path, "atexit.register(lambda: print('temporalio' in sys.modules))", *CALL)

    assert (done.returncode, done.stdout.split()[-1]) == (0, "False")


@pytest.mark.parametrize("arguments", [CALL, ["nodes"], ["worker", "--node=a", "--root=.", "--preset=coding"]])
def test_without_the_extra_the_error_has_the_remedy(hostbus_home, tmp_path, arguments):
    done = run_main(tmp_path, "sys.modules['temporalio'] = None", *arguments)

    assert done.returncode == 2
    assert 'pip install ".[remote]"' in done.stderr
