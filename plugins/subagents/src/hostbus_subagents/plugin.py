"""Subagents as a plugin."""

from collections.abc import AsyncIterator

import attrs

from hostbus import Ask, Call, Deny, Host, Session, Tool, hookimpl
from hostbus_bus import Handler
lazy from hostbus_terminal import say
lazy from hostbus_web import Page

from . import records, rights, tools
from .settings import Settings
from .turns import Turns
lazy from .pages import page

_PROMPT = """\
You are a subagent: another agent or a program gave you your task, and cannot answer questions while you work. \
Your last message is all that it gets, so make that a complete report."""


@attrs.define(kw_only=True, eq=False)
class Subagents(Settings):
    """Hands work to child sessions, which have no more rights than their parent and resume with it."""

    hostbus_needs = ("bus",)

    _turns: Turns = attrs.field(init=False, default=attrs.Factory(Turns, takes_self=True))

    @hookimpl
    async def hostbus_lifespan(self, host: Host) -> AsyncIterator[None]:
        await records.migrate(host.store)
        yield
        await self._turns.close()
        for agent in records.left_by(host.store):
            say(f"The subagent {agent.name} is unfinished. `hostbus agents resume {agent.session}` goes on.", err=True)

    @hookimpl(tryfirst=True)
    async def hostbus_shutdown(self, host: Host) -> None:
        await self._turns.finish_stopping(host)

    @hookimpl
    async def hostbus_register_handlers(self) -> list[Handler]:
        return tools.handlers(self._turns)

    @hookimpl
    async def hostbus_register_tools(self) -> list[Tool]:
        return [tools.agents]

    @hookimpl
    async def hostbus_pre_execute(self, call: Call) -> Deny | Ask | None:
        agent = records.of(call.session)
        if agent and (denial := rights.refusal(agent, call.tool, self) or rights.misplacement(agent, call)):
            return denial
        return await rights.question_about_model(call, self, by_child=agent is not None)

    @hookimpl(tryfirst=True)
    async def hostbus_offer(self, session: Session, tool: Tool) -> bool | None:
        return False if (agent := records.of(session)) and rights.refusal(agent, tool.name, self) else None

    @hookimpl
    async def hostbus_pre_request(self, session: Session) -> None:
        if agent := records.of(session):
            rights.check_tokens(session, agent, self)

    @hookimpl
    async def hostbus_prompt(self, session: Session) -> str | None:
        if (agent := records.of(session)) is None:
            return None
        node = agent.profile.node
        place = node and f"Your commands run on another machine, {node}, in a folder of its own."
        return "\n\n".join(filter(None, [_PROMPT, place, agent.profile.role]))

    @hookimpl(optionalhook=True)
    async def hostbus_node(self, session: Session) -> str | None:
        return agent.profile.node if (agent := records.of(session)) else None

    @hookimpl(optionalhook=True)
    async def hostbus_web_pages(self) -> list[Page]:
        return [page]
