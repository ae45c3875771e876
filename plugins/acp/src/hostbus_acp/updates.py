"""Our calls, results and history in ACP's terms, and an editor's prompt in ours."""

import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from acp import RequestError, schema

from hostbus import Result, Session, ToolError, excerpt
from hostbus.strict_json import dumps, freeze, loads, parse
from hostbus_terminal import printable

_KINDS: Mapping[str, schema.ToolKind] = frozendict(
    read="read", write="edit", edit="edit", undo_edit="edit", glob="search", grep="search", bash="execute"
)
_SUBJECTS = ("command", "file_path", "pattern", "agent", "job_id")
_TITLE_CHARACTERS = 200


def identity() -> schema.Implementation:
    return schema.Implementation(name="hostbus", version=version("hostbus"))


def prompt_text(blocks: Sequence[object]) -> str:
    return "".join(map(_block_text, blocks))


def _block_text(block: object) -> str:
    match block:
        case schema.TextContentBlock():
            return block.text
        case schema.ResourceContentBlock():
            return f"[{block.name}]({block.uri})"
        case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as resource):
            return f"\n{resource.uri}:\n{_fenced(resource.text)}\n"
    raise RequestError(RequestError.invalid_params().code, "hostbus takes only text. Remove the attachment.")


def _fenced(text: str) -> str:
    """Editors show Markdown, in which a command or its output must stay text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text.removesuffix('\n')}\n{fence}"


def shown(*texts: str) -> list[Any]:
    blocks = (schema.TextContentBlock(text=_fenced(printable(text))) for text in texts if text)
    return [schema.ContentToolCallContent(content=block) for block in blocks]


def agent_text(text: str) -> schema.AgentMessageChunk:
    return schema.AgentMessageChunk(content=schema.TextContentBlock(text=text))


def described(call_id: str, tool: str, arguments: Mapping[str, Any], workspace: Path) -> dict[str, Any]:
    """The fields that introduce a tool call."""
    subject = next((arguments[name] for name in _SUBJECTS if isinstance(arguments.get(name), str)), "")
    title = " ".join(printable(f"{tool} {subject}").split())
    path = arguments.get("file_path")
    return {
        "tool_call_id": call_id,
        "title": title[:_TITLE_CHARACTERS] + "..." * (len(title) > _TITLE_CHARACTERS),
        "kind": _KINDS.get(tool, "other"),
        "raw_input": loads(dumps(arguments)),
        "locations": [schema.ToolCallLocation(path=str(workspace / path))] if isinstance(path, str) else None,
    }


def ended(call_id: str, result: Result) -> schema.ToolCallProgress:
    output = ""
    if isinstance(result.value, dict) and isinstance(result.value.get("output"), str):  # As lines, not as JSON.
        rest = dict(result.value)
        output, result = excerpt(Result(rest.pop("output")), call_id, False), Result(rest, None, result.finished_at)
    content = shown(output, excerpt(result, call_id, False))
    return schema.ToolCallProgress(tool_call_id=call_id, status="completed" if result.ok else "failed", content=content)


def history(session: Session) -> Iterator[Any]:
    """The updates that show the session's conversation. A call that a crash left open stays pending."""
    for row in session.log.messages():
        message = loads(row["data"])
        if row["kind"] == "prompt":
            yield schema.UserMessageChunk(content=schema.TextContentBlock(text=message["text"]))
        elif row["kind"] == "reply":
            if message["text"]:
                yield agent_text(message["text"])
            for use in message["uses"]:
                fields = described(use["call_id"], use["name"], _arguments(use["arguments"]), session.workspace)
                yield schema.ToolCallStart(status="pending", **fields)
                if result := session.log.result(use["call_id"]):
                    yield ended(use["call_id"], result)


def _arguments(text: str) -> Mapping[str, Any]:
    try:
        arguments = freeze(parse(text))
    except ToolError:
        return {}
    return arguments if isinstance(arguments, Mapping) else {}
