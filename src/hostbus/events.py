"""What happens in a host."""

import time
from typing import TYPE_CHECKING

import attrs

from .calls import Call, Result

if TYPE_CHECKING:  # attrs reads annotations, which would undo a lazy import.
    from .models import Reply, Usage
    from .session import Session


@attrs.frozen
class CallStarted:
    """The call passed validation and policy."""

    call: Call


@attrs.frozen
class CallFinished:
    """The call's result is in the log. A refused call finishes without starting."""

    call: Call
    result: Result
    at: float = attrs.Factory(time.time)


@attrs.frozen
class Progress:
    call: Call
    job_id: str
    percent: float
    text: str = ""


@attrs.frozen
class TurnStarted:
    session: Session
    at: float = attrs.Factory(time.time)


@attrs.frozen
class TurnFinished:
    """`error` is the code of what stopped the turn, if it has no answer."""

    session: Session
    usage: Usage
    error: str | None
    at: float = attrs.Factory(time.time)


@attrs.frozen
class TextArrived:
    """A piece of a model's reply."""

    session: Session
    text: str


@attrs.frozen
class ModelFinished:
    """A model request ended with a `reply`, or else with an `error` code."""

    session: Session
    model: str
    started: float
    reply: Reply | None
    error: str | None = None
    at: float = attrs.Factory(time.time)
