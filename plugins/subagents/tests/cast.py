"""Scripted models that play several agents, in this process and for real ones."""

import asyncio
import json
from collections import Counter
from contextlib import nullcontext

from conftest import Processes
from hostbus import Prompt, Result
from hostbus_script import ScriptedModel
from kit import Gates, plugin
from loopback import Loopback

SECRET = "hunter2-hunter2"


def preset(bus=True, **subagents):
    return {"plugins": {"bus": bus, "subagents": subagents or True}}


def echo(request):
    return request.messages[-1].text


def prompts(request):
    return [message.text for message in request.messages if isinstance(message, Prompt)]


def redacting(*tools):
    """A policy that takes `SECRET` out of the results of *tools*, or else of all."""

    async def redact(call, result):
        if result.ok and (not tools or call.tool in tools):
            return Result(json.loads(json.dumps(result.value).replace(SECRET, "[gone]")))
        return None

    return plugin(name="redacting", post_execute=redact)


def gated_command(name):
    """A command that adds *name* to marks.txt, and waits for the file `go`."""
    return f"echo {name} >> marks.txt; until [ -e go ]; do sleep 0.05; done; echo {name} ended"


class Cast:
    """One script for each agent, chosen by the first word of its role, or else of its first prompt."""

    def __init__(self, **scripts):
        self._models = {name: ScriptedModel(steps) for name, steps in scripts.items()}

    def __getitem__(self, name):
        return self._models[name]

    async def reply(self, request, on_text):
        return await self[_part(self._models, request.system, request.messages[0].text)].reply(request, on_text)


def _part(scripts, system, prompt):
    return next((name for name in scripts if f"You are {name}," in system), None) or prompt.split()[0]


def console_settings(home, cast):
    """A preset whose model is *cast*, the gates of its handler `gated`, and the plugins that bring both."""
    path, gates = home / "console.yaml", Gates()
    path.write_text("{model: 'cast:any', plugins: {bus: true, subagents: true, teams: true}}")
    return path, gates, [gates.plugin, plugin(model=lambda: nullcontext(cast))]


async def shows(web, path, words):
    async with asyncio.timeout(60):
        while words not in (text := await web.text(path)):
            await asyncio.sleep(0.02)
    return text


class Stage(Processes):
    """Real processes in one workspace, whose model is a loopback server. `asked` counts its requests by part."""

    def __init__(self, stack, workspace, home):
        super().__init__(workspace, home)
        self.preset, self.scripts, self.asked = home / "stage.yaml", {}, Counter()
        self.server = stack.enter_context(Loopback([self._step] * 10))
        self.env |= self.server.env
        self.configure()

    def configure(self, **plugins):
        plugins = {"subagents": True, "teams": True} | plugins
        self.preset.write_text(json.dumps({"extends": "coding", "model": "openai:any", "plugins": plugins}))

    def _step(self, body):
        system, prompt = (message["content"] for message in body["messages"][:2])
        self.asked[name := _part(self.scripts, system, prompt)] += 1
        step = self.scripts[name][sum(message["role"] == "assistant" for message in body["messages"])]
        return step(body) if callable(step) else step

    def start_turn(self, prompt):
        return self.start("run", prompt, "--session", "main", "--preset", self.preset)
