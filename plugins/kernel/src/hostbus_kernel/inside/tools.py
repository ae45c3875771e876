"""`tool` and `ToolCallError`, as cells see them."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from typing import Any

from .link import Link


class ToolCallError(Exception):
    """A tool call failed or was refused. It has `tool`, `code` and `message`."""

    def __init__(self, tool: str, code: str, message: str) -> None:
        super().__init__(tool, code, message)
        self.tool, self.code, self.message = tool, code, message

    def __str__(self) -> str:
        return f"{self.tool}: {self.code}: {self.message}"


class Tools:
    """The session's tools: `await tool.read(file_path="a.txt")`, or `await tool["any-name"](...)`."""

    _link: Link
    _manuals: dict[str, str]

    def __dir__(self) -> list[str]:
        return list(self._manuals)

    def __iter__(self) -> Iterator[str]:
        return iter(self._manuals)

    def __repr__(self) -> str:
        return f"<tools: {', '.join(self._manuals)}>"

    def __reduce__(self) -> str:
        return "tool"

    def __getitem__(self, name: str) -> Tool:
        if name not in self._manuals:
            raise KeyError(self._absence(name))
        return Tool(name)

    def __getattr__(self, name: str) -> Tool:
        if name not in self._manuals:
            raise AttributeError(self._absence(name))
        return Tool(name)

    def _absence(self, name: str) -> str:
        return f"a cell has no tool {name!r}; dir(tool) lists them"


tool = Tools()


class Tool:
    def __init__(self, name: str) -> None:
        self.__name__ = name
        self.__doc__ = tool._manuals.get(name)

    def __repr__(self) -> str:
        return f"<tool {self.__name__}>"

    async def __call__(self, arguments: dict[str, Any] | None = None, /, **named: Any) -> Any:
        if not isinstance(arguments, dict | None):
            raise TypeError(f"pass the arguments by name: {self.__doc__}")
        text = json.dumps({**(arguments or {}), **named}, default=_path_as_text, ensure_ascii=False)
        answer = await tool._link.call(self.__name__, text)
        if not answer["ok"]:
            raise ToolCallError(self.__name__, **answer["error"])
        return answer["value"]


def _path_as_text(value: object) -> str:
    if not isinstance(value, os.PathLike):
        raise TypeError(f"a tool takes JSON values and paths, not {type(value).__name__}")
    return os.fsdecode(value)


def offer(link: Link, manuals: dict[str, str]) -> None:
    tool._link, tool._manuals = link, manuals
    tool.__doc__ = "\n\n".join([Tools.__doc__ or "", *manuals.values()])
