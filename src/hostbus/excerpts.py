"""A result as text for a model, cut to a size that its context can afford."""

from .calls import Result
from .strict_json import byte_size, dumps
lazy from .session import Session

MAX_SHOWN_BYTES = 50_000
PAGE_BYTES = 40_000
RESULT_PREFIX = "result:"


def full_text(result: Result) -> str:
    if result.error:
        text = f"Error {result.error.code}: {result.error.message}"
    else:
        text = result.value if isinstance(result.value, str) else dumps(result.value)
    if result.replayed:
        return f"[Replay: nothing ran now. This is the result of a run that finished at {result.finished_at}.]\n{text}"
    return text


def excerpt(result: Result, call_id: str, can_read_on: bool, limit: int = MAX_SHOWN_BYTES) -> str:
    """The whole text if it fits. Otherwise its head and tail, the size left out, and the way to the rest."""
    text = full_text(result)
    if byte_size(text) <= limit:
        return text
    data = text.encode()
    head, tail = data[: limit * 64 // 100].decode(errors="ignore"), data[-limit * 32 // 100 :].decode(errors="ignore")
    offset = byte_size(head)
    way_on = f'Read on with job_output(job_id="{RESULT_PREFIX}{call_id}", offset={offset})'
    advice = way_on if can_read_on else "Ask for less at a time"
    return f"{head}\n[{len(data) - offset - byte_size(tail)} bytes left out. {advice}.]\n{tail}"


def read_on(session: Session, job_id: str, offset: int) -> str | None:
    """The page at byte *offset* of the result that an excerpt named *job_id*, or `None` if that names none."""
    if not (job_id.startswith(RESULT_PREFIX) and (result := session.log.result(job_id.removeprefix(RESULT_PREFIX)))):
        return None
    data = full_text(result).encode()
    end = offset + PAGE_BYTES
    while end < len(data) and data[end] & 0xC0 == 0x80:  # Inside a character.
        end -= 1
    text = data[offset:end].decode(errors="ignore")
    return f"{text}\n[{len(data) - end} more bytes. Read on with offset={end}.]" if end < len(data) else text
