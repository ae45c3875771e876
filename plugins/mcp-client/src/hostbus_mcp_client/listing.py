"""A server's list of tools, read one by one so that an odd tool costs only itself."""

from collections.abc import Awaitable, Callable
from typing import Any

import attrs
from mcp import Client, MCPError

from hostbus import ToolError, describe
from hostbus.strict_json import freeze, well_formed

from .parameters import ForeignParameters

MAX_TOOLS = 2000


@attrs.frozen
class ForeignTool:
    name: str
    description: str
    parameters: ForeignParameters
    read_only: bool


class Listing:
    def __init__(self, is_wanted: Callable[[str], bool]) -> None:
        self._is_wanted = is_wanted
        self.tools: dict[str, ForeignTool] = {}
        self.left_out: dict[str, str] = {}

    async def read(self, client: Client) -> None:
        if client.server_capabilities.tools is None:
            return
        cursor, seen = (await client.list_tools()).next_cursor, set()
        # MCP makes "" a cursor like any other. A server that means "no more" by it starts over, or refuses it.
        while cursor is not None and cursor not in seen:
            seen.add(cursor)
            try:
                cursor = (await client.list_tools(cursor=cursor)).next_cursor
            except MCPError:
                if cursor:
                    raise
        if cursor and "" not in seen:
            raise ValueError("its list of tools does not end")

    async def sift(self, message: Any, call_next: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
        """Middleware, since the SDK refuses a whole page for one tool whose schema lacks `type: object`."""
        result = await call_next(message)
        if message.method != "tools/list" or not isinstance(result.get("tools"), list):
            return result
        named = [each for each in result["tools"] if isinstance(each, dict) and isinstance(each.get("name"), str)]
        if max(len(named), len({*self.tools, *self.left_out, *(each["name"] for each in named)})) > MAX_TOOLS:
            raise ValueError(f"it has more than {MAX_TOOLS} tools")
        kept = [
            {"name": each["name"], "inputSchema": _schema(each) | {"type": "object"}}
            for each in named
            if self._is_wanted(each["name"]) and self._add(each)
        ]
        return result | {"tools": kept}

    def _add(self, entry: dict[str, Any]) -> bool:
        try:
            self.tools[entry["name"]] = _foreign_tool(entry)
        except Exception as error:  # Whatever a server can put in a schema.
            self.left_out[entry["name"]] = str(error) if isinstance(error, ValueError) else describe(error)
            return False
        return True


def _schema(entry: dict[str, Any]) -> Any:
    return entry.get("inputSchema") or {}


def _foreign_tool(entry: dict[str, Any]) -> ForeignTool:
    if (entry.get("execution") or {}).get("taskSupport") == "required":
        raise ValueError("it runs only as an MCP task")
    try:
        freeze(_schema(entry))
    except ToolError:
        raise ValueError("its schema is too deep, or is not strict JSON") from None
    parameters = ForeignParameters(_schema(entry))
    texts = [entry.get("description") or entry.get("title"), parameters.schema.pop("description", None)]
    description = "\n\n".join(dict.fromkeys(well_formed(str(text)) for text in texts if text))
    read_only = (entry.get("annotations") or {}).get("readOnlyHint") is True
    return ForeignTool(entry["name"], description, parameters, read_only)
