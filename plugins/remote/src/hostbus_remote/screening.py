"""Post-execute policy for an artifact. A file cannot be redacted and stay whole, so one that would be is withheld."""

from hostbus import Session, ToolError
from hostbus_bus import Bus, Screen

OVERLAP_BYTES = 1 << 16  # A chunk is judged with this much of its neighbours, since a secret may lie across its edge.


async def screen(session: Session, request_id: str, data: bytes) -> None:
    """Raise `ToolError` unless the policies would leave *data* as it is, had the request printed it."""
    if not session.host.policy.screens:
        return
    record, text = await Bus.of(session.host).find(session, request_id), data.decode(errors="replace")
    if record is None or await Screen(session, record, None).text(text) != text:
        raise ToolError("ARTIFACT_WITHHELD", "a post-execute policy would change its content; print it to see the rest")
