"""The handler that runs other agents, as a plugin."""

from typing import Annotated, Any, Literal
lazy import shutil

import attrs

from hostbus import Ask, Call, ConfigError, Deny, hookimpl
from hostbus_bus import Context, Handler, handler
lazy from hostbus_mcp_client import expanded

from . import permissions
from .agents import Agent
lazy from .delegation import delegate

TOOL_NAME = "acp"
_UNCONFINED = "this agent runs outside the sandbox, and obeys settings in the workspace that a model can write"
_DESCRIPTION = """\
Give a task to another agent, which works in this workspace, and wait for its answer. It starts afresh each time and \
sees nothing of this conversation, so put all that it needs in the prompt. The agents:"""


@attrs.frozen(kw_only=True, eq=False)
class Acp:
    """Runs the ACP agents that the preset names as bus jobs."""

    hostbus_needs = ("bus",)

    agents: dict[str, Agent] = attrs.Factory(dict)

    @hookimpl
    async def hostbus_register_handlers(self) -> list[Handler]:
        async def run(ctx: Context, agent: str, prompt: Annotated[str, "The whole task."]) -> dict[str, Any]:
            return await delegate(ctx, agent, self.agents[agent], prompt)

        if not self.agents:
            return []
        run.__annotations__["agent"] = Literal[tuple(self.agents)]
        entries = (f"- {name}: {agent.description}".removesuffix(": ") for name, agent in self.agents.items())
        run.__doc__ = "\n".join([_DESCRIPTION, *entries])
        return [handler(name=TOOL_NAME, exclusive=True)(run)]

    @hookimpl
    async def hostbus_pre_execute(self, call: Call) -> Deny | Ask | None:
        if call.tool != TOOL_NAME:
            return None
        agent = self.agents[call.arguments["agent"]]
        if _is_request(call):
            return await permissions.judge(call, agent)
        return Ask(_UNCONFINED) if agent.ask_to_start else None

    @hookimpl
    async def hostbus_preview(self, call: Call) -> str | None:
        return permissions.preview(call) if _is_request(call) else None

    @hookimpl
    async def hostbus_doctor(self) -> list[str]:
        return [
            f"The ACP agent {name} cannot start: {problem}."
            for name, agent in self.agents.items()
            if (problem := _problem(agent))
        ]


def _is_request(call: Call) -> bool:
    return call.tool == TOOL_NAME and permissions.ARGUMENT in call.arguments


def _problem(agent: Agent) -> str | None:
    try:
        command, *_ = map(expanded, (agent.command, *agent.args, *agent.env.values()))
    except ConfigError as error:
        return error.message
    found = shutil.which(command, path=expanded(agent.env["PATH"]) if "PATH" in agent.env else None)
    return None if found else f"there is no program {command}; install it, or correct `command`"
