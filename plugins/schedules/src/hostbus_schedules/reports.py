"""A schedule's arguments and results, as people and models read them."""

import json
from collections.abc import Mapping
from typing import Any

from hostbus import Result, Session, excerpt
from hostbus_bus import rescreened

_REPORT_BYTES = 4000


def arguments_text(arguments: Mapping[str, Any]) -> str:
    """Text is shown as it is, so that a command or a workflow can be read. Its indent sets it apart from the names."""
    lines = []
    for name, value in arguments.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        lines += [f"{json.dumps(name)[1:-1]}:", *(f"  {line}" for line in text.splitlines())]
    return "\n".join(lines)


def report_of(result: Result, call_id: str | None) -> str:
    return excerpt(Result(result.value, result.error), call_id or "", bool(call_id), _REPORT_BYTES)


async def screen_again(session: Session, firings: list[dict[str, Any]]) -> None:
    for firing in firings:
        if result := await rescreened(session, firing["call_id"]):
            firing["report"] = report_of(result, firing["call_id"])
