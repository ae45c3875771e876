"""The execution bus: the program waits for slow work, starts each request once, and answers the original call."""

from .bus import Bus
from .context import BlockingContext, Context
from .events import Event
from .handlers import Handler, HandlerError, OutcomeUnknown, Output, Step, handler
from .plugin import BusPlugin
from .submission import Submission, submit

__all__ = [
    "BlockingContext",
    "Bus",
    "BusPlugin",
    "Context",
    "Event",
    "Handler",
    "HandlerError",
    "OutcomeUnknown",
    "Output",
    "Step",
    "Submission",
    "handler",
    "submit",
]
