"""Reading a child's conversation."""

from typing import Any

from hostbus import Answer, Store, iso_time
from hostbus.strict_json import loads

from .records import Agent, Job

PAGE = 50
_SHOWN_CHARACTERS = 1000
_OWN_MESSAGES = "FROM messages WHERE session = ? AND position > ? AND kind != 'system'"


def page(store: Store, agent: Agent, offset: int | None) -> dict[str, Any]:
    """The messages from *offset*, or else the last ones. Those that a fork copied are left out."""
    ((total,),) = store.read(f"SELECT count(*) {_OWN_MESSAGES}", agent.number, agent.inherited)
    offset = max(0, total - PAGE) if offset is None else offset
    sql = f"SELECT at, kind, data {_OWN_MESSAGES} ORDER BY position LIMIT ? OFFSET ?"
    rows = store.read(sql, agent.number, agent.inherited, PAGE, offset)
    return {"offset": offset, "total": total, "messages": [_message(at, kind, loads(data)) for at, kind, data in rows]}


def _message(at: float, kind: str, data: dict[str, Any]) -> dict[str, Any]:
    message = {"at": iso_time(at), "kind": kind, "text": data["text"] if kind == "reply" else _cut(data["text"])}
    calls = [f"{use['name']} {_cut(use['arguments'])}" for use in data.get("uses", ())]
    return message | {"calls": calls} if calls else message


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
