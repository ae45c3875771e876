"""The protocol's events. They reach the host's observers."""

from collections.abc import Mapping
from typing import Any

import attrs

from .protocol import VERSION
from .records import Record


@attrs.frozen
class Event:
    """`type` is accepted, started, progress, cancel_requested or an end state. The protocol names the fields."""

    protocolVersion: int
    messageId: str
    requestId: str
    correlationId: str
    sequence: int
    type: str
    payload: Mapping[str, Any]
    session: str


def event(session: str, record: Record, sequence: int, kind: str, **payload: Any) -> Event:
    message_id, correlation = f"{record.call_id}.{sequence}", record.message_id or record.call_id
    return Event(VERSION, message_id, record.id, correlation, sequence, kind, frozendict(payload), session)
