"""A request's history and tools, as Chat Completions takes them."""

from collections.abc import Sequence
from itertools import pairwise

from hostbus import ModelRequest, Prompt, Reply, ToolOffer, ToolOutput
from hostbus_wire import Json, filled


def encode_tools(tools: Sequence[ToolOffer]) -> list[Json]:
    return [
        {
            "type": "function",
            "function": {"name": tool.name, "description": tool.description, "parameters": tool.schema},
        }
        for tool in tools
    ]


def encode_messages(request: ModelRequest, model: str) -> list[Json]:
    messages: list[Json] = [{"role": "system", "content": request.system}] if request.system else []
    images: list[Json] = []
    for message, following in pairwise([*request.messages, None]):
        match message:
            case ToolOutput():
                messages.append({"role": "tool", "tool_call_id": message.label, "content": filled(message.text)})
                images += _encode_images(message)
                # A tool's message takes only text, and nothing may come between the results of one reply.
                if images and not isinstance(following, ToolOutput):
                    messages.append({"role": "user", "content": images})
                    images = []
            case Reply():
                messages.append(_encode_reply(message, model))
            case Prompt():
                messages.append({"role": "user", "content": filled(message.text)})
    return messages


def _encode_images(output: ToolOutput) -> list[Json]:
    urls = [f"data:{image.media_type};base64,{image.data}" for image in output.images]
    parts: list[Json] = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return parts and [{"type": "text", "text": f"[Images in the result of {output.label}, not from the user:]"}, *parts]


def _encode_reply(reply: Reply, model: str) -> Json:
    message: Json = {"role": "assistant", "content": (reply.text or None) if reply.uses else filled(reply.text)}
    calls = [
        {"id": use.label, "type": "function", "function": {"name": use.name, "arguments": use.arguments}}
        for use in reply.uses
    ]
    native = reply.native.get("openai")
    # Servers reject each other's reasoning fields and signatures.
    if native and native["model"] == model:
        message.update(native["message"])
        for call, extras in zip(calls, native["calls"], strict=False):
            call.update(extras)
    if calls:
        message["tool_calls"] = calls
    return message
