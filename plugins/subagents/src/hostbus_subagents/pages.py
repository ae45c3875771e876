"""The console's page of subagents."""

from collections.abc import Coroutine
from functools import partial
from typing import Any

from hostbus import ConfigError, Result, require_session
from hostbus_web import (
    Badge,
    Block,
    Button,
    Code,
    Details,
    Facts,
    Field,
    Form,
    Heading,
    Inline,
    Link,
    Message,
    Moment,
    Page,
    Table,
    Text,
    Visit,
)

from . import records, transcript
from .records import Agent
from .steps import value_of

_LISTED = 100
_WHEN = ("after its current work", "now")


def _agent(visit: Visit) -> Agent:
    if agent := records.numbered(visit.store, require_session(visit.store, visit["id"])["number"]):
        return agent
    raise ConfigError(f"The session {visit['id']} is not a subagent.")


async def _view(visit: Visit) -> list[Block]:
    if visit.get("id"):
        return await _detail(visit, _agent(visit))
    return [_table(visit, records.newest(visit.store, _LISTED))]


def _table(visit: Visit, agents: list[Agent]) -> Table:
    rows: list[list[Inline]] = [
        [
            Link(agent.name, "subagents", {"id": agent.session}),
            Badge(records.state_of(visit.store, agent)),
            f"{agent.tokens:,}",
            _parent(visit, agent),
            Moment(agent.created),
        ]
        for agent in reversed(agents)
    ]
    empty = "No subagents yet. A model starts one with the tool agent."
    return Table(["Subagent", "State", "Tokens", "Parent", "Created"], rows, empty)


def _parent(visit: Visit, agent: Agent) -> Inline:
    if above := records.numbered(visit.store, agent.lineage[-2]):
        return Link(above.name, "subagents", {"id": above.session})
    return Link(agent.parent, "sessions", {"id": agent.parent})


async def _detail(visit: Visit, agent: Agent) -> list[Block]:
    state, own, profile = records.state_of(visit.store, agent), {"id": agent.session}, agent.profile
    controls: list[Inline] = [Badge(state)]
    if state in ("waiting", "interrupted", "stopped", "failed"):
        controls.append(Button("Resume", "resume", own))
    if state in ("waiting", "interrupted", "running"):
        controls.append(Button("Stop", "stop", own, tone="bad"))
    facts: dict[str, Inline] = {
        "Parent": _parent(visit, agent),
        "Session": Link(agent.session, "sessions", own),
        "Model": profile.model,
        "Tools": None if profile.tools is None else ", ".join(profile.tools) or "none",
        "Node": profile.node,
        "Tokens": f"{agent.tokens:,}",
    }
    blocks: list[Block] = [Heading(agent.name, controls), Facts(facts)]
    if profile.role:
        blocks.append(Details("Role", [Code(profile.role)]))
    if children := records.newest(visit.store, _LISTED, agent.number):
        blocks.append(_table(visit, children))
    fields = [Field("message", "Message", kind="text", required=True), Field("when", "Deliver", choices=_WHEN)]
    rename = Form("Rename", [Field("new_name", "Name", agent.name, required=True)], "rename", own)
    return [
        *blocks,
        *await _conversation(visit, agent),
        Form("Send", fields, "message", own),
        Details("Rename", [rename]),
    ]


def _preset(visit: Visit, agent: Agent) -> str:
    return str(require_session(visit.store, agent.session)["preset"])


async def _conversation(visit: Visit, agent: Agent) -> list[Block]:
    offset = visit.number("offset") if visit.get("offset") else None
    found = await transcript.page(await visit.reader(agent.parent, _preset(visit, agent)), agent, offset)
    blocks: list[Block] = []
    if found["offset"]:
        query: dict[str, str | int] = {"id": agent.session, "offset": max(0, found["offset"] - transcript.PAGE)}
        blocks.append(Text(Link("Earlier messages", "subagents", query)))
    for each in found["messages"]:
        if each["kind"] == "output":
            blocks.append(Details("Result", [Code(each["text"])]))
        elif each["text"]:
            author = {"reply": agent.name, "prompt": "message"}.get(each["kind"], each["kind"])
            blocks.append(Message(author, each["text"], each["at"], from_user=each["kind"] == "prompt"))
        blocks += [Code(f"→ {call}") for call in each.get("calls", ())]
    return blocks


async def _call(visit: Visit, tool: str, **arguments: Any) -> Coroutine[Any, Any, Result]:
    """A call in the parent's session, which is not yet made."""
    agent = _agent(visit)
    return (await visit.session(agent.parent, _preset(visit, agent))).call(tool, {"name": agent.session, **arguments})


async def _message(visit: Visit) -> str:
    visit.start(await _call(visit, "agent_message", message=visit["message"], now=visit.get("when") == "now"))
    return "Sent."


async def _resume(visit: Visit) -> str:
    visit.start(await _call(visit, "agent_message"))
    return "Resumed."


async def _manage(action: str, visit: Visit) -> str:
    made = await _call(visit, "agents", action=action, new_name=visit.get("new_name") or None)
    value = value_of(await made)
    return f"{value['name']} is {value['state']}."


_changes = {action: partial(_manage, action) for action in ("stop", "rename")}
page = Page("subagents", "Subagents", _view, {"message": _message, "resume": _resume, **_changes})
