"""A request's history and tools, as the Messages API takes them."""

import json
from collections.abc import Sequence

from hostbus import Message, Reply, ToolOffer, ToolOutput
from hostbus_wire import Json, filled


def encode_tools(tools: Sequence[ToolOffer]) -> list[Json]:
    return [{"name": tool.name, "description": tool.description, "input_schema": tool.schema} for tool in tools]


def encode_messages(history: Sequence[Message], model: str) -> list[Json]:
    messages: list[Json] = []
    for message in history:
        if isinstance(message, Reply):
            messages.append({"role": "assistant", "content": _encode_reply(message, model)})
            continue
        block: Json
        if isinstance(message, ToolOutput):
            block = {"type": "tool_result", "tool_use_id": message.label, "content": _encode_output(message)}
            if not message.ok:
                block["is_error"] = True
        else:
            block = {"type": "text", "text": filled(message.text)}
        # The results of one reply must share a message.
        if messages and messages[-1]["role"] == "user":
            messages[-1]["content"].append(block)
        else:
            messages.append({"role": "user", "content": [block]})
    return messages


def _encode_output(output: ToolOutput) -> str | list[Json]:
    if not output.images:
        return filled(output.text)
    sources = [{"type": "base64", "media_type": image.media_type, "data": image.data} for image in output.images]
    return [{"type": "text", "text": filled(output.text)}, *({"type": "image", "source": each} for each in sources)]


def _encode_reply(reply: Reply, model: str) -> list[Json]:
    calls: list[Json] = [
        {"type": "tool_use", "id": use.label, "name": use.name, "input": json.loads(use.arguments)}
        for use in reply.uses
    ]
    native = reply.native.get("anthropic")
    blocks = []
    for block in native["content"] if native else [{"type": "text", "text": reply.text}]:
        match block["type"]:
            case "tool_use":
                blocks.append(calls.pop(0))
            case "text" if not block["text"].strip():
                pass
            case "thinking" if native and native["model"] != model and not block.get("signature"):
                pass  # from a compatible server that signs nothing
            case _:
                blocks.append(block)
    blocks += calls
    if not blocks or blocks[-1]["type"] in {"thinking", "redacted_thinking"}:  # a message may not end on a thought
        blocks.append({"type": "text", "text": filled("")})
    return blocks
