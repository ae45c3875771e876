"""A child's words pass post-execute as a report of `agent`, so that one rule holds on every route to them."""

from typing import Any

from hostbus import Answer, Call, Result, Session
from hostbus.strict_json import dumps

from . import records
from .records import Agent


def report(agent: Agent, answer: Answer) -> dict[str, Any]:
    value = {"name": agent.name, "session": agent.session, "report": answer.text, "tokens": agent.tokens}
    return value | {"cut_short": True} if answer.cut_short else value


def text_of(value: Any) -> str:
    """The text of a report, whatever shape a policy has left it in."""
    text = value.get("report", value) if isinstance(value, dict) else value
    return text if isinstance(text, str) else dumps(text)


async def screened(parent: Session, value: dict[str, Any], already: str = "") -> Result:
    """The report *value*, as the result of the call that made its child."""
    logged = parent.log.call(value["session"].removeprefix(records.SESSION_PREFIX))
    if logged and logged["tool"] == "agent":
        call = parent.logged_call(logged["id"])
    else:  # It was made by a message of the bus.
        call = Call("", "agent", frozendict(message=None, name=value["name"]), parent)
    return await parent.host.policy.screen(call, Result(value), already)


async def screened_text(parent: Session, session_id: str, text: str, already: str = "") -> str:
    """*text* from a child, or why it is withheld. Policies that have *already* seen it are skipped."""
    if not parent.host.policy.has_screens_beyond(already):
        return text
    value = {"name": session_id, "session": session_id, "report": text, "tokens": 0}
    for agent in records.select(parent.host.store, "WHERE own.id = ?", session_id):
        value = report(agent, Answer(text))
    result = await screened(parent, value, already)
    return f"[{result.error.message}]" if result.error else text_of(result.value)
