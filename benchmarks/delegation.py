"""What workflows, subagents and teams add to the bus requests that they are made of."""

import asyncio
import json
from collections.abc import Callable
from pathlib import Path

from hosts import HOSTBUS, session_with
from measuring import Figures, add, median_microseconds, time_command

import hostbus
from hostbus_bus import handler

STEPS = 100
CHILDREN = 50
ROUNDS = 10


class Model:
    async def reply(self, request: hostbus.ModelRequest, on_text: Callable[[str], object]) -> hostbus.Reply:
        return hostbus.Reply(text="done")


async def work() -> Figures:
    steps = {
        f"s{n}": {"call": "add", "with": {"a": f"${{{{ steps.s{n - 1} }}}}" if n else 0, "b": 1}} for n in range(STEPS)
    }
    members = [{"name": name, "role": "Answer."} for name in "abc"]
    plugins = dict.fromkeys(("bus", "subagents", "teams", "workflows"), True)
    async with session_with(handler(add), plugins=plugins) as session:
        await session.models(Model())

        async def request(number: int) -> None:
            assert (await session.call("add", {"a": number, "b": 1})).value == number + 1

        async def workflow(_: int) -> None:
            result = await session.call("workflow", {"source": json.dumps({"steps": steps})})
            assert result.value[f"s{STEPS - 1}"] == STEPS

        async def agent(_: int) -> None:
            assert (await session.call("agent", {"message": "Answer."})).value["report"] == "done"

        async def agents(_: int) -> None:
            await asyncio.gather(*map(agent, range(CHILDREN)))

        async def team(number: int) -> None:
            await session.call("team_create", {"name": f"t{number}", "brief": "Agree.", "members": members})
            run = await session.call("team_run", {"name": f"t{number}", "rounds": ROUNDS})
            assert len(run.value["posts"]) == ROUNDS * len(members)

        return {
            "request": await median_microseconds(request),
            "step": await median_microseconds(workflow, at_least=5) / STEPS,
            "agent": await median_microseconds(agent),
            "agent of 50": await median_microseconds(agents, at_least=5) / CHILDREN,
            "team turn": await median_microseconds(team, at_least=5) / (ROUNDS * len(members)),
        }


async def cold() -> Figures:
    Path("flow.yaml").write_text(json.dumps({"steps": {f"s{n}": {"run": "echo ran"} for n in range(10)}}))
    figures = {
        preset: time_command(HOSTBUS, "call", "bash", "command=echo ran", f"--preset={preset}", prints="ran")
        for preset in ("coding", "assistant")
    }
    return figures | {"workflow": time_command(HOSTBUS, "workflows", "run", "flow.yaml", prints="ran")}
