"""A real agent behind the `acp` handler, with a scripted model, in a network that has only loopback."""

import asyncio
import json

import hostbus
from clients.agents import Model, Opencode, isolated
from clients.installed import client_program
from kit import plugin
from loopback import Use


def decide(outputs):
    commands = ["echo allowed >> marks", "echo denied >> marks; git push origin"]
    return Use("bash", {"command": commands[len(outputs)], "description": "Mark"}) if len(outputs) < 2 else "Done."


async def delegate(preset, folder):
    plugins = [plugin(ask_person=lambda question: True)]
    async with hostbus.open_host(preset, home=folder / "store", workspace=folder, plugins=plugins) as host:
        return (await (await host.session()).call("acp", {"agent": "opencode", "prompt": "Go"})).to_json()


def run(program, folder):
    with Model(decide) as model:
        _, env = Opencode(program, folder).configure(model.url)
        env |= {"HOME": str(folder / "home"), "OPENCODE_PERMISSION": '{"bash": "ask"}'}
        agents = {"opencode": {"command": program, "args": ["acp"], "env": env, "ask_to_start": False}}
        plugins = {"acp": {"agents": agents}, "policy": {"deny": ["bash(git push *)"]}}
        (preset := folder / "preset.yaml").write_text(json.dumps({"extends": "coding", "plugins": plugins}))
        return asyncio.run(delegate(preset, folder))


def test_opencode_runs_the_command_that_we_allow_and_not_the_one_that_we_deny(tmp_path, monkeypatch, pytestconfig):
    monkeypatch.syspath_prepend(pytestconfig.rootpath)  # The other process imports this module by name.
    result = isolated(run, client_program("opencode"), tmp_path)

    assert result["ok"], result
    assert "`bash(git push *)` denies" in result["value"]["refused"][0]
    assert (tmp_path / "marks").read_text() == "allowed\n"
