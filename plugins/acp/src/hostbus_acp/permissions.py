"""Another agent's permission request, as our policy and approvals see it: the `acp` call with one more argument."""

import json
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from hostbus import Ask, Call, Deny, ToolError, new_id
from hostbus.strict_json import dumps, freeze

from .agents import Agent

ARGUMENT = "permission"
_WRITING = ("edit", "delete", "move")


async def authorize(origin: Call, tool_call: Mapping[str, Any]) -> None:
    """Return if the other agent may go ahead with *tool_call*, in ACP's JSON. Raise `ToolError` if not."""
    # Without its id, so that a stored approval fits the same request in the next run.
    request = {key: tool_call[key] for key in ("kind", "title", "rawInput", "locations", "content") if key in tool_call}
    arguments = freeze({**origin.arguments, ARGUMENT: request})
    call = Call(new_id(), origin.tool, arguments, origin.session, parent=origin)
    call.entry.arguments = dumps(arguments[ARGUMENT])
    await origin.session.host.policy.authorize(call)


async def judge(call: Call, agent: Agent) -> Deny | Ask | None:
    """A rule on `bash`, `read` or `write` holds for the like of it in another agent."""
    host, reasons = call.session.host, []
    equivalents = list(_equivalents(call.arguments[ARGUMENT]))
    for tool, arguments in equivalents:
        if host.tools.registered(tool) and not host.tools.get(tool):
            return Deny(f"the preset does not allow {tool}.")
        try:
            reasons += await host.policy.reasons_to_ask(Call(call.id, tool, arguments, call.session, parent=call))
        except ToolError as refusal:
            return Deny(refusal.message)
    judged = equivalents and all(host.tools.get(tool) for tool, _ in equivalents)
    if reasons or agent.always_ask or not judged:
        asks = f"the agent {call.arguments['agent']}, which runs outside the sandbox, asks for permission"
        return Ask("; ".join([asks, *reasons]))
    return None


def _equivalents(request: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    kind, given = request.get("kind"), request.get("rawInput")
    given = given if isinstance(given, Mapping) else {}
    command = given.get("command")
    if isinstance(command, tuple):
        command = shlex.join(map(str, command))
    if isinstance(command, str):
        yield "bash", frozendict(command=command)
    named = [each.get("path") for each in (*request.get("locations", ()), *request.get("content", ()), given)]
    for path in dict.fromkeys(each for each in (*named, given.get("file_path")) if isinstance(each, str)):
        if kind in _WRITING:
            yield "write", frozendict(file_path=path, content="")
        elif kind == "read":
            yield "read", frozendict(file_path=path)


def preview(call: Call) -> str:
    """The title is the other agent's own account, so everything else that it sent is shown too."""
    details = dict(call.arguments[ARGUMENT])
    return f"{details.pop('title', '')}\n{json.dumps(details, ensure_ascii=False, indent=2)}".lstrip()
