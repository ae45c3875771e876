"""The message that the `execution_bus` tool takes, checked in the protocol's order."""

from collections.abc import Mapping
from typing import Any

import attrs

from hostbus import ID_RULE, Call, Session, ToolError, is_id
from hostbus.strict_json import byte_size, dumps

TOOL_NAME = "execution_bus"
VERSION = 1
TYPES = ("request", "status", "result", "cancel")
MAX_MESSAGE_BYTES = 16_384
MAX_MESSAGE_NODES = 65_536
MAX_MESSAGES = 128
MAX_WAITERS = 32

_ID = {"type": "string", "pattern": "^[A-Za-z0-9_.:-]{1,128}$"}
_FIELDS: dict[str, Any] = {
    "protocolVersion": {"type": "integer", "enum": [VERSION]},
    "messageId": _ID | {"description": "New for each message."},
    "requestId": _ID | {"description": "Names the work. New work needs a new id."},
    "type": {"type": "string", "enum": list(TYPES)},
    "payload": {
        "type": "object",
        "description": "For a request, handler and input. Otherwise {}.",
        "properties": {"handler": {"type": "string"}, "input": {"type": "object"}},
        "additionalProperties": False,
    },
}


@attrs.frozen
class Message:
    id: str  # Empty for a call under a handler's own name.
    request_id: str
    type: str


def inner_call(call: Call) -> Call:
    """A request message as policies and the handler see it: a call to the handler, with the same identity."""
    payload = call.arguments["payload"]
    return attrs.evolve(call, tool=payload["handler"], arguments=payload["input"], key=call.arguments["requestId"])


def work_of(session: Session, call_id: str) -> Call:
    """The handler's call, rebuilt from the call that brought the request."""
    call = session.logged_call(call_id)
    return inner_call(call) if call.tool == TOOL_NAME else call


class Envelope:
    """The tool's parameters. The host has already checked that they are an object, in strict JSON."""

    schema = frozendict(type="object", properties=_FIELDS, required=list(_FIELDS), additionalProperties=False)

    def bind(self, arguments: Mapping[str, Any]) -> Message:
        if unknown := [field for field in arguments if field not in _FIELDS]:
            raise ToolError("UNKNOWN_FIELD", f"Remove {unknown[0][:100]!r}. A message has only {', '.join(_FIELDS)}.")
        version, kind, payload = arguments.get("protocolVersion"), arguments.get("type"), arguments.get("payload")
        if type(version) is not int or version != VERSION:
            raise ToolError("UNSUPPORTED_VERSION", f"Set protocolVersion to the integer {VERSION}.")
        for field in ("messageId", "requestId"):
            if not isinstance(arguments.get(field), str) or not is_id(arguments[field]):
                raise ToolError("INVALID_ID", f"Set {field} to a string of {ID_RULE}")
        if kind not in TYPES:
            raise ToolError("UNSUPPORTED_TYPE", f"Set type to one of {', '.join(TYPES)}.")
        if not isinstance(payload, Mapping):
            raise ToolError("INVALID_OBJECT", "Set payload to an object. It is {} for status, result and cancel.")
        if (size := byte_size(dumps(arguments))) > MAX_MESSAGE_BYTES:
            advice = "Send less, or call the handler as a tool under its own name."
            raise ToolError("MESSAGE_TOO_LARGE", f"The message has {size} bytes, over {MAX_MESSAGE_BYTES}. {advice}")
        if kind != "request":
            if payload:
                raise ToolError("INVALID_CONTROL", f"Set payload to {{}} in a {kind} message.")
        elif payload.keys() != {"handler", "input"} or not (payload["handler"] and isinstance(payload["handler"], str)):
            raise ToolError("INVALID_REQUEST", 'Set payload to exactly {"handler": NAME, "input": {...}}.')
        return Message(arguments["messageId"], arguments["requestId"], str(kind))
