"""The tools that a cell can call, as Python signatures, for `help` and for the prompt."""

import keyword
from collections.abc import Mapping
from typing import Any

from hostbus import Host, Tool
from hostbus.strict_json import dumps

from .settings import TOOL_NAME

_TYPES = frozendict(string="str", integer="int", number="float", boolean="bool", null="None")


def tools_of_cells(host: Host) -> list[Tool]:
    return [tool for tool in host.tools if tool.name != TOOL_NAME]


def manual(tool: Tool) -> str:
    schema = tool.parameters.schema
    required, properties = schema.get("required", ()), schema.get("properties", {})
    parameters = [f"{name}: {_type(part)}{'' if name in required else ' = ...'}" for name, part in properties.items()]
    is_plain = tool.name.isidentifier() and not keyword.iskeyword(tool.name)
    lines = [f"await tool{f'.{tool.name}' if is_plain else f'[{dumps(tool.name)}]'}({', '.join(parameters)})"]
    lines += tool.description.splitlines()
    for name, part in properties.items():
        if isinstance(part, Mapping) and part.get("description"):
            lines.append(f"{name}: {part['description']}")
    if definitions := schema.get("$defs") or schema.get("definitions"):
        lines.append(f"Definitions: {dumps(definitions)}")
    return "\n    ".join(lines)


def _type(schema: Any) -> str:
    match schema:
        case {"enum": [*values]}:
            return " | ".join(map(repr, values))
        case {"const": value}:
            return repr(value)
        case {"anyOf": [*options]} | {"oneOf": [*options]}:
            return " | ".join(map(_type, options))
        case {"type": [*kinds]}:
            return " | ".join(_type({**schema, "type": kind}) for kind in kinds)
        case {"type": "array"}:
            return f"list[{_type(schema.get('items'))}]"
        case {"properties": {**members}} if members:
            marks = {name: "" if name in schema.get("required", ()) else "?" for name in members}
            return f"{{{', '.join(f'{name}{marks[name]}: {_type(part)}' for name, part in members.items())}}}"
        case {"type": str(kind)}:
            return _TYPES.get(kind, "dict")
        case {"$ref": str(reference)}:
            return reference.rpartition("/")[2]
        case _:
            return "Any"
