"""What callers and workers agree on.

Every question is one Temporal activity that is safe to ask again. Requests live in the stores at the two ends, so
Temporal may lose or forget any of them.
"""

from typing import Any, Literal, NotRequired, TypedDict

from hostbus import ToolError

ACTIVITY = "hostbus"
ROSTER_QUEUE = "hostbus.v1"  # Every worker polls it, so that Temporal can list them. Nothing is sent to it.
SESSION_PREFIX = "remote-"  # A worker opens no other session for a caller.
CHUNK_BYTES = 1 << 20  # Temporal takes payloads of up to 2 MiB.
FOLLOW_SECONDS = 50
HEARTBEAT_SECONDS = 1.0

# The first byte of a reply.
WHOLE, IN_PARTS, REFUSED, ASK_AGAIN = b"=", b"+", b"!", b"?"


def queue_of(worker: str) -> str:
    """A worker's name is NODE/ID, where ID belongs to its store. Only that worker polls this queue."""
    return f"{ROSTER_QUEUE}/{worker}"


def node_of(worker: str) -> str:
    return worker.partition("/")[0]


class Address(TypedDict):
    """Where a request is on its worker."""

    session: str
    key: str
    root: str | None


class Status(TypedDict):
    node: str
    worker: str
    machine: str
    preset: str
    roots: list[str]
    handlers: list[str]
    requests: int
    concurrency: int


class Sighting(TypedDict):
    """Work that goes on."""

    percent: float | None
    text: str
    background: bool


class Ending(TypedDict):
    state: Literal["succeeded", "failed", "cancelled", "unknown"]
    value: NotRequired[Any]
    code: NotRequired[str]
    message: NotRequired[str]


class Wanted(TypedDict):
    named: list[str]
    if_changed: list[str]
    deny: list[str]
    max_bytes: int


class Offer(TypedDict):
    path: str  # Relative to the root.
    bytes: int
    sha256: str
    executable: bool


class Skipped(TypedDict):
    path: str
    reason: str


class Withheld(ToolError):
    """Why one file does not come back."""

    def __init__(self, reason: str) -> None:
        super().__init__("ARTIFACT_WITHHELD", reason)


class Manifest(TypedDict):
    files: list[Offer]
    skipped: list[Skipped]
