"""A child on another machine, through a real Temporal server."""

# ruff: noqa: F401, F811 (fixtures)

import json

from hostbus_script import use
from kit import code

from ...remote.tests.conftest import big, caller, installed, machine, no_temporal_settings, server
from ...remote.tests.machines import answer_of, gated_command
from .cast import Cast, Stage, echo


async def test_a_child_and_its_own_child_work_on_the_node_under_the_rules_of_both_ends(big, caller, tmp_path):
    commands = ["echo kid > made", "sudo true", "rm made"]
    tries = [use("bash", {"command": command}) for command in commands]
    tries += [use("bash", {"command": "true", "node": "small"}), use("write", {"file_path": "here", "content": ""})]
    tries += [use("agent", {"message": "leaf", "node": "small"}), use("agent", {"message": "leaf"})]
    cast = Cast(kid=[tries, echo], leaf=[[use("bash", {"command": "pwd"})], echo])
    plugins = {"subagents": True, "policy": {"default": "allow", "deny": ["bash(rm *)"]}}
    session = await caller(plugins=plugins, nodes=["big", "small"])
    await session.models(cast)

    result = await session.call("agent", {"message": "kid", "node": "big"})

    assert str(big.root) in result.value["report"]
    assert [each.ok for each in cast["kid"].requests[-1].messages[2:]] == [True, *[False] * 5, True]
    assert (big.root / "made").read_text() == "kid\n"
    assert not [*tmp_path.iterdir()]
    assert code(await session.call("agent", {"message": "kid", "node": "huge"})) == "INVALID_INPUT"


def test_a_host_killed_during_a_command_on_the_node_reattaches(big, machine, server):
    laptop = machine(server.address, subagents=True, remote={"nodes": ["big"]})
    steps = [{"calls": [{"tool": "bash", "arguments": {"command": gated_command("far")}}]}, {"text": "built"}]
    (laptop.home / "kid.json").write_text(json.dumps(steps))
    task = {"message": "build", "node": "big", "model": f"script:{laptop.home / 'kid.json'}"}
    first = laptop.call("agent", task, "k")
    Stage.wait_for(lambda: big.runs("far"))

    first.kill()
    big.open_gate("far")

    assert answer_of(laptop.call("agent", task, "k"))["value"]["report"] == "built"
    assert (big.runs("far"), laptop.runs("far"), laptop.requests("state")) == (1, 0, ["succeeded"] * 2)
