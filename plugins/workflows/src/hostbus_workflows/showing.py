"""A step in words, for the command line and the console."""

from collections.abc import Mapping
from typing import Any

from hostbus import Result, excerpt

_SHOWN_BYTES = 10_000


def took(step: Mapping[str, Any]) -> str:
    return "" if step["seconds"] is None else f"{step['seconds']:.1f} s"


def outcome(step: Mapping[str, Any]) -> str:
    if step["result"] is None:
        return ""
    result = Result.from_json(step["result"])
    value = result.value
    if isinstance(value, dict) and value.keys() == {"exit_code", "output"}:
        value = f"Exit code {value['exit_code']}\n{value['output']}" if value["exit_code"] else value["output"]
    return excerpt(Result(value, result.error), "", False, _SHOWN_BYTES)
