"""An MCP result as a handler's value."""

import json
from pathlib import Path
from typing import Any

from mcp import types

from hostbus_bus import HandlerError

from .media import saved


def value_of(result: types.CallToolResult, folder: Path, *, for_model: bool) -> Any:
    """The text, or the structured content, or both if the text says more. Binary content is saved in *folder*."""
    texts = [_text(block, folder) for block in result.content]
    text, structured = "\n".join(texts), result.structured_content
    if result.is_error:
        details = text or (structured and json.dumps(structured, ensure_ascii=False))
        raise HandlerError("MCP_TOOL_FAILED", details or "The tool failed, and gave no reason.")
    if not for_model and (binary := list(filter(_is_binary, result.content))):
        blocks = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in binary]
        value = {"content": [{"type": "text", "text": text}, *blocks]}
        return value if structured is None else value | {"structured": structured}
    if structured is None:
        return text
    return structured if _repeats(texts, structured) else {"structured": structured, "text": text}


def _is_binary(block: types.ContentBlock) -> bool:
    inner = block.resource if isinstance(block, types.EmbeddedResource) else block
    return isinstance(inner, types.ImageContent | types.AudioContent | types.BlobResourceContents)


def _repeats(texts: list[str], structured: Any) -> bool:
    """Servers repeat structured content as text for old clients. They wrap a value that is no object as `result`."""
    bare = structured["result"] if isinstance(structured, dict) and list(structured) == ["result"] else structured
    return any(said in ([], [structured], [bare], bare) for said in (texts, list(map(_parsed, texts))))


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return text


def _text(block: types.ContentBlock, folder: Path) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.ResourceLink():
            return f"[Resource {block.name} at {block.uri}{f': {block.description}' if block.description else ''}]"
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[Resource {resource.uri}]\n{resource.text}"
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            return f"[Resource {blob.uri}: {saved(blob.blob, blob.mime_type, folder)}]"
        case _:
            assert isinstance(block, types.ImageContent | types.AudioContent)
            return f"[{saved(block.data, block.mime_type, folder)}]"
