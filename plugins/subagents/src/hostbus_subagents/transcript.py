"""Reading a child's conversation."""

from typing import Any

from hostbus import Answer, Session, Store, excerpt, iso_time, require_session
from hostbus.strict_json import loads
from hostbus_bus import rescreened

from . import reports
from .records import Agent, Job

PAGE = 50
_SHOWN_CHARACTERS = 1000
_OWN_MESSAGES = "FROM messages WHERE session = ? AND position > ? AND kind != 'system'"
_CALL_OF_OUTPUT = """
    SELECT value ->> 'call_id' FROM messages, json_each(data, '$.uses')
    WHERE session = ? AND position < ? AND kind = 'reply' AND value ->> 'label' = ? ORDER BY position DESC LIMIT 1
"""


def length(store: Store, agent: Agent) -> int:
    return int(store.read(f"SELECT count(*) {_OWN_MESSAGES}", agent.number, agent.inherited)[0][0])


async def page(parent: Session, agent: Agent, offset: int | None) -> dict[str, Any]:
    """The messages from *offset*, or else the last ones. Those that a fork copied are left out."""
    store = parent.host.store
    child, total = Session(parent.host, require_session(store, agent.session)), length(store, agent)
    offset = max(0, total - PAGE) if offset is None else offset

    async def shown(text: str) -> str:
        """Before any cut, which could part a secret so that no policy would know it."""
        return text and await reports.screened_text(parent, agent.session, text)

    messages = []
    sql = f"SELECT position, at, kind, data {_OWN_MESSAGES} ORDER BY position LIMIT ? OFFSET ?"
    for position, at, kind, stored in store.read(sql, agent.number, agent.inherited, PAGE, offset):
        data = loads(stored)
        text = await shown(await _output(child, position, data) if kind == "output" else data["text"])
        message = {"at": iso_time(at), "kind": kind, "text": text if kind == "reply" else _cut(text)}
        calls = [f"{use['name']} {_cut(await shown(use['arguments']))}" for use in data.get("uses", ())]
        messages.append(message | {"calls": calls} if calls else message)
    return {"offset": offset, "total": total, "messages": messages}


async def _output(child: Session, position: int, data: dict[str, Any]) -> str:
    """A call's result, as policies that were switched on after it leave it."""
    if child.host.policy.screens:
        for (call_id,) in child.host.store.read(_CALL_OF_OUTPUT, child.number, position, data["label"]):
            if result := await rescreened(child, call_id):
                return excerpt(result, call_id, can_read_on=False)
    return str(data["text"])


def _cut(text: str) -> str:
    left_out = len(text) - _SHOWN_CHARACTERS
    return f"{text[:_SHOWN_CHARACTERS]}... [{left_out} more characters]" if left_out > 0 else text


def progress_of(store: Store, job: Job) -> tuple[bool, Answer | None]:
    """Whether the child has the prompt of *job*, and its answer to that. Anyone may have resumed the child since."""
    sql = "SELECT kind, data FROM messages WHERE session = ? AND position > ? AND kind IN ('prompt', 'reply')"
    asked = False
    for kind, text in store.read(f"{sql} ORDER BY position", job.agent, job.position):
        data = loads(text)
        if kind == "prompt":
            asked = asked or data["text"] == job.prompt
        elif asked and not data["uses"]:
            return True, Answer(data["text"], cut_short=data["stop"] == "length")
    return asked, None
