"""Host, worker, server and link fail in turn. Each command counts its own runs."""

import asyncio
import os
import subprocess
from contextlib import ExitStack

import pytest

from hostbus.testing import eventually, require_program
from kit import code
lazy from hostbus_remote.link import Link

from .machines import answer_of, gated_command, lacking
from .temporal_server import Server

DONE = {"exit_code": 0, "output": "before\nafter\n"}


@pytest.mark.parametrize(("stop", "routes_after"), [("kill", {"bash": "big"}), ("terminate", {})])
async def test_a_stopped_host_reattaches_even_if_the_route_has_gone(big, server, machine, stop, routes_after):
    host, name = machine(server.address, remote={"routes": {"bash": "big"}}), stop
    arguments = {"command": gated_command(name)}
    first = host.call("bash", arguments, "k")
    await eventually(lambda: big.runs(name))

    getattr(first, stop)()
    first.wait()
    big.open_gate(name)
    host.write_preset(remote={"routes": routes_after})

    assert answer_of(host.call("bash", arguments, "k"))["value"] == DONE
    assert (big.runs(name), host.runs(name)) == (1, 0)


async def test_a_host_without_the_plugin_leaves_a_remote_request_as_it_is(big, server, machine):
    host = machine(server.address, remote={"routes": {"again": "big"}})
    first = host.call("again", {"name": "unplugged"}, "k")
    await eventually(lambda: big.runs("unplugged"))
    first.kill()
    first.wait()
    for each in (big, host):
        each.open_gate("unplugged")

    host.write_preset()
    left = answer_of(host.call("again", {"name": "unplugged"}, "k"))
    host.write_preset(remote=True)
    taken_up = answer_of(host.call("again", {"name": "unplugged"}, "k"))

    assert (big.runs("unplugged"), host.runs("unplugged")) == (1, 0)
    assert "no remote handler again" in left["error"]["message"]
    assert taken_up["value"] == str(big.root)


@pytest.mark.parametrize(("before", "after"), [({}, {"nodes": ["big"]}), ({"nodes": ["big"]}, {})])
async def test_a_local_command_is_recovered_here_when_the_nodes_change(server, machine, before, after):
    host, arguments = machine(server.address, remote=before or True), {"command": gated_command("local")}
    first = host.call("bash", arguments, "k")
    await eventually(lambda: host.runs("local"))
    first.kill()
    first.wait()
    host.open_gate("local")
    host.write_preset(remote=after or True)

    assert answer_of(host.call("bash", arguments, "k"))["value"] == DONE
    assert host.runs("local") == 1


async def test_a_host_that_opened_before_a_route_was_added_reattaches(big, server, machine, caller, hostbus_home):
    host = machine(server.address)
    host.env["HOSTBUS_HOME"] = str(hostbus_home)
    host.write_preset(remote={"routes": {"again": "big"}})
    session = await caller(session="shared")
    first = host.start("call", "again", "name=late", "--key=k", "--session=shared", "--preset", host.preset)
    await eventually(lambda: big.runs("late"))
    first.kill()
    first.wait()
    for each in (big, host):
        each.open_gate("late")

    assert (await session.call("job_wait", {"job_id": "k"})).value["result"] == str(big.root)
    assert (big.runs("late"), host.runs("late")) == (1, 0)


async def test_a_restarted_worker_recovers_a_command_and_admits_what_it_cannot(server, machine, caller):
    node = machine(server.address).serve("phoenix").wait_until_serving()
    session = await caller(routes={"bash": "phoenix", "gated": "phoenix"})
    command = asyncio.create_task(session.call("bash", {"command": gated_command("command")}))
    plain = asyncio.create_task(session.call("gated", {"name": "plain"}, key="plain"))
    await eventually(lambda: node.runs("command") and node.runs("plain"))

    node.kill_worker()
    node.serve("phoenix")
    assert code(await plain) == "INTERRUPTED"
    node.worker.terminate()
    assert node.worker.wait(30) == 0
    node.serve("phoenix").open_gate("command")

    assert (await command).value == DONE
    assert (await session.call("job_output", {"job_id": "plain"})).value["state"] == "unknown"
    assert (node.runs("command"), node.runs("plain")) == (1, 1)


async def test_files_come_from_the_root_that_made_them_after_the_roots_are_reordered(server, machine, caller, tmp_path):
    node, session = machine(server.address), await caller(routes={"bash": "turned"})
    other = node.root.with_name("other")
    other.mkdir()
    (other / "out").write_text("wrong")
    node.serve("turned", "--root", other).wait_until_serving()
    arguments = {"command": f"{gated_command('marks')}; echo right > out", "artifacts": ["out"]}
    usual = asyncio.create_task(session.call("bash", arguments))
    relative = asyncio.create_task(session.call("bash", arguments | {"node_root": ".", "artifacts_into": "relative"}))
    await eventually(lambda: node.runs("marks") == 2)

    node.kill_worker()
    node.start("worker", "--node=turned", "--root", other, "--root", node.root, "--preset", node.preset)
    node.open_gate("marks")
    await asyncio.gather(usual, relative)

    assert (tmp_path / "artifacts" / "out").read_text() == "right\n"
    assert not (tmp_path / "relative").exists() or (tmp_path / "relative" / "out").read_text() == "right\n"
    assert node.runs("marks") == 2


async def test_a_worker_with_a_new_preset_serves_old_callers_and_repeats_nothing(server, machine, caller):
    node = machine(server.address).serve("changed").wait_until_serving()
    session = await caller(routes={"gated": "changed"})
    before = asyncio.create_task(session.call("gated", {"name": "before"}))
    await eventually(lambda: node.runs("before"))

    node.kill_worker()
    node.preset = node.preset.copy(node.preset.with_name("another.yaml"))
    for name in ("before", "after"):
        node.open_gate(name)
    node.serve("changed").wait_until_serving()

    assert "it was not run again" in (await before).error.message
    assert (await session.call("gated", {"name": "after"})).value == str(node.root)
    assert (node.runs("before"), node.runs("after")) == (1, 1)


async def test_a_pool_shares_work_and_never_restarts_a_lost_workers_request(server, machine, caller):
    pool = [machine(server.address).serve("pool").wait_until_serving() for _ in range(2)]
    session, names = await caller(routes={"gated": "pool"}, lost_seconds=4), ["a", "b", "c", "d"]
    async with asyncio.timeout(60):
        while len((await session.call("nodes")).value[0]["workers"]) < 2:
            await asyncio.sleep(0.1)
    calls = {name: asyncio.create_task(session.call("gated", {"name": name}, key=name)) for name in names}
    await eventually(lambda: all(any(each.runs(name) for each in pool) for name in names))
    lost, kept = ([name for name in names if each.runs(name)] for each in pool)
    assert (len(lost), len(kept)) == (2, 2)

    pool[0].kill_worker()
    for name in [*names, "later"]:
        pool[1].open_gate(name)

    assert [(await calls[name]).value for name in kept] == [str(pool[1].root)] * 2
    assert (await session.call("gated", {"name": "later"})).value == str(pool[1].root)
    assert [code(await calls[name]) for name in lost] == ["WORKER_LOST"] * 2
    assert (await session.call("job_output", {"job_id": lost[0]})).value["state"] == "unknown"
    assert [sum(each.runs(name) for each in pool) for name in [*names, "later"]] == [1] * 5


async def test_a_request_that_its_cancel_overtook_never_starts(big, caller):
    link, seen = Link(), {"percent": None, "text": "", "background": False}
    [worker] = [name for name in await link.workers() if name.startswith("big/")]
    address = {"session": "remote-overtaken", "key": "k", "root": None}
    question = {"address": address, "handler": "gated", "input": {"name": "overtaken"}, "seen": seen}

    for cancel in (True, False):
        assert b'"state":"cancelled"' in await link.ask(worker, "run", question | {"cancel": cancel})
    assert big.runs("overtaken") == 0


async def test_a_result_outlives_the_server(installed, machine, tmp_path):
    with Server(tmp_path) as server:
        node = machine(server.address).serve("n")
        host = machine(server.address, remote={"routes": {"bash": "n"}})
        call = host.call("bash", {"command": gated_command("marks")}, "k")
        await eventually(lambda: node.runs("marks"))

        server.kill()
        node.open_gate("marks")
        await eventually(lambda: node.requests("state") == ["succeeded"])
        host.write_preset(remote={"routes": {"bash": "n"}, "absent_seconds": 1})
        assert answer_of(host.call("bash", {"command": "true"}, "new"))["error"]["code"] == "TEMPORAL_UNAVAILABLE"
        server.start()

        assert answer_of(call)["value"] == DONE
        assert node.runs("marks") == 1


@pytest.fixture
def two_networks():
    """The commands that enter two new namespaces. Nothing joins them, or leads out of them, but the pair `wire`."""
    ip, names = require_program("ip"), [f"hostbus-{os.getpid()}-{side}" for side in ("near", "far")]
    with ExitStack() as stack:
        for name in names:
            if (made := subprocess.run([ip, "netns", "add", name], capture_output=True, text=True)).returncode:
                lacking(f"No network namespace can be made: {made.stderr}")
            stack.callback(subprocess.run, [ip, "netns", "delete", name], check=True)
        pair = ["link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", names[1]]
        subprocess.run([ip, "-n", names[0], *pair], check=True)
        for number, name in enumerate(names, 1):
            for step in (f"address add 192.0.2.{number}/24 dev wire", "link set wire up", "link set lo up"):
                subprocess.run([ip, "-n", name, *step.split()], check=True)
        yield [[ip, "netns", "exec", name] for name in names]


async def test_a_result_outlives_a_cut_link(installed, two_networks, machine, tmp_path):
    near, far = two_networks
    with Server(tmp_path, ip="192.0.2.1", inside=near) as server:
        node = machine(server.address, inside=far)
        host = machine(server.address, inside=near, remote={"routes": {"bash": "n"}})
        assert "needs TLS" in node.serve("n").worker.communicate(timeout=60)[1]
        node.env["TEMPORAL_TLS"] = host.env["TEMPORAL_TLS"] = "false"
        node.serve("n")
        call = host.call("bash", {"command": gated_command("marks")}, "k")
        await eventually(lambda: node.runs("marks"))

        subprocess.run([*far, "ip", "link", "set", "wire", "down"], check=True)
        node.open_gate("marks")
        await eventually(lambda: node.requests("state") == ["succeeded"])
        await eventually(lambda: "waiting for the worker" in (host.requests("progress_text")[0] or ""))
        subprocess.run([*far, "ip", "link", "set", "wire", "up"], check=True)

        assert answer_of(call)["value"] == DONE
        assert node.runs("marks") == 1
