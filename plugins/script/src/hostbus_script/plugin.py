"""The provider `script`, whose model name is the path of a YAML or JSON file."""

from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

import attrs

from hostbus import Model, Reply, hookimpl, read_yaml

from .model import ScriptedModel, use


@attrs.frozen(kw_only=True)
class _Call:
    tool: str
    arguments: dict[str, Any] = attrs.Factory(dict)


@attrs.frozen(kw_only=True)
class _Step:
    text: str = ""
    calls: list[_Call] = attrs.Factory(list)


@hookimpl
def hostbus_model(provider: str, name: str) -> AbstractAsyncContextManager[Model] | None:
    if provider != "script":
        return None
    steps: list[_Step] = read_yaml(name).structure(list[_Step])
    replies = [
        Reply(text=step.text, uses=tuple(use(call.tool, call.arguments) for call in step.calls)) for step in steps
    ]
    return nullcontext(ScriptedModel(replies))
