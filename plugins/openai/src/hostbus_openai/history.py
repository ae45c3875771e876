"""A request's history and tools, as Chat Completions takes them."""

from collections.abc import Iterator, Sequence
from itertools import batched, pairwise

import attrs

from hostbus import Message, ModelRequest, Prompt, Reply, ToolOffer, ToolOutput, ToolUse
from hostbus_wire import Json, filled

MAX_CALLS = 128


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
    for message, following in pairwise([*_in_batches(request.messages, model), None]):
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


def _in_batches(history: Sequence[Message], model: str) -> Iterator[Message]:
    """OpenAI's models can make more calls than it takes back in one message, so such a reply becomes several.

    One with reasoning is from another server, which wants that reasoning beside every call.
    """
    later: dict[str, tuple[ToolUse, ...]] = {}  # By the label of the first.
    for message in history:
        if isinstance(message, ToolOutput) and message.label in later:
            yield Reply(uses=later.pop(message.label))
        if isinstance(message, Reply) and len(message.uses) > MAX_CALLS and not _native(message, model):
            first, *rest = batched(message.uses, MAX_CALLS, strict=False)
            later = {batch[0].label: batch for batch in rest}
            yield attrs.evolve(message, uses=first)
        else:
            yield message


def _native(reply: Reply, model: str) -> Json | None:
    """Servers reject each other's reasoning fields and signatures."""
    native: Json | None = reply.native.get("openai")
    return native if native and native["model"] == model else None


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
    if native := _native(reply, model):
        message.update(native["message"])
        for call, extras in zip(calls, native["calls"], strict=False):
            call.update(extras)
    if calls:
        message["tool_calls"] = calls
    return message
