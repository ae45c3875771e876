"""An outcome as an MCP result. Some clients show a model only the structured content, so each half says it all."""

from functools import partial
from typing import Any

from mcp_types import AudioContent, BlobResourceContents, ContentBlock, EmbeddedResource, ImageContent
from pydantic import TypeAdapter, ValidationError

from hostbus import MAX_SHOWN_BYTES, excerpt
from hostbus.strict_json import byte_size, dumps

from .gateway import Gateway, Outcome

MAX_MEDIA_BYTES = 5_000_000  # As base64. A model does not read it as text, so it has a limit of its own.
_ROOM = MAX_SHOWN_BYTES - 1000  # The rest is for markers.
_EXCERPT_SIZES = (_ROOM, _ROOM * 3 // 4, _ROOM // 2, _ROOM // 6)  # In JSON a byte takes up to six.
_BLOCKS = TypeAdapter(list[ContentBlock], config={"defer_build": True})


async def present_with_images(tool: str, outcome: Outcome, gateway: Gateway) -> dict[str, Any]:
    """Adds the images that *tool*'s plugin finds in the value, also when a job tool has brought it."""
    shown, session, value = present(outcome, gateway), gateway.session, outcome.result.value
    if not (outcome.result.ok and (finders := session.host.hooks["hostbus_images"])):
        return shown
    match tool, value:
        case "job_wait" | "job_output", {"job_id": str(job_id), "result": inner} if gateway.bus:
            if record := await gateway.bus.find(session, job_id):
                tool, value = record.handler, inner
    for image in await finders.first(session=session, tool=tool, value=value) or ():
        shown["content"].append({"type": "image", "mimeType": image.media_type, "data": image.data})
        shown.pop("structuredContent", None)  # Codex would show the model that alone.
    return shown


def present(outcome: Outcome, gateway: Gateway) -> dict[str, Any]:
    result, markers = outcome.result, _markers(outcome, can_wait=gateway.tools.get("job_wait") is not None)
    shown: dict[str, Any] = {"isError": not result.ok, "resultType": "complete"}
    notes = [_text(markers["note"])] if "note" in markers else []
    if blocks := _blocks(result.value) or _blocks_of_job(result.value):
        return shown | {"content": blocks + notes}  # Structured content would hide them from the model.
    cut = partial(excerpt, result, result.call_id or "", gateway.tools.get("job_output") is not None)
    text = cut(_ROOM)
    shown["content"] = [_text(text), *notes]
    fields = result.to_json()["error" if result.error else "value"]
    if result.error or not isinstance(fields, dict) or not markers.keys().isdisjoint(fields):
        fields = {"error" if result.error else "result": fields}
    if not _fits(fields):
        if text == result.value:  # Too long only as JSON. A page of job_output must not be cut again.
            return shown
        fields = {"result": next(filter(_fits, map(cut, _EXCERPT_SIZES))), "truncated": True}
    return shown | {"structuredContent": fields | markers}


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def is_shown_whole(value: object) -> bool:
    return _fits({"result": value}) or _blocks(value) is not None


def _fits(value: object) -> bool:
    return byte_size(dumps(value)) <= _ROOM


def _markers(outcome: Outcome, can_wait: bool) -> dict[str, Any]:
    result, markers, notes = outcome.result, dict[str, Any](), []
    if outcome.joined:
        markers["joined"] = True
        first = f"the job {outcome.key}" if outcome.key else "the run"
        notes.append(f"This call started nothing: it joined {first} of an identical, earlier call.")
    if result.replayed:
        markers |= {"replayed": True, "finished_at": result.finished_at}
        if outcome.joined:
            notes.append(f"That finished at {result.finished_at}. For a fresh run, make the same call again.")
    if outcome.unfinished:
        job_id = result.job_id or result.value.get("job_id")
        way_on = f"Call job_wait(job_id={dumps(job_id)})" if job_id and can_wait else "Make the same call again"
        notes.append(f"The work goes on. {way_on} to wait for its result; that does not run it twice.")
    return markers | {"note": " ".join(notes)} if notes else markers


def _blocks(value: object) -> list[dict[str, Any]] | None:
    """The blocks of a value `{"content": [MCP content blocks], ...}` that has media, and is not too large."""
    if not (isinstance(value, dict) and isinstance(blocks := value.get("content"), list)):
        return None
    try:
        parsed = _BLOCKS.validate_python(blocks, by_name=False, strict=True)
    except ValidationError:
        return None
    if not all("type" in block for block in blocks) or all(block.type == "text" for block in parsed):
        return None
    if others := {name: field for name, field in value.items() if name != "content"}:
        blocks = [*blocks, _text(dumps(others))]
    media = sum(map(_media_bytes, parsed))
    return blocks if media <= MAX_MEDIA_BYTES and byte_size(dumps(blocks)) - media <= _ROOM else None


def _blocks_of_job(report: object) -> list[dict[str, Any]] | None:
    """The same for a job tool's report, so that slow work's media arrive too."""
    match report:
        case {"job_id": job_id, "result": {"content": content, **others}, **about}:
            return _blocks({"content": content, "job_id": job_id, "result": others} | about)
    return None


def _media_bytes(block: ContentBlock) -> int:
    match block:
        case (
            ImageContent(data=data)
            | AudioContent(data=data)
            | EmbeddedResource(resource=BlobResourceContents(blob=data))
        ):
            return len(data)
    return 0
