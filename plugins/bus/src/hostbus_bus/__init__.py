"""The execution bus: the program waits for slow work, starts each request once, and answers the original call."""

from .bus import Bus
from .context import BlockingContext, Context
from .events import Event
from .handlers import Handler, HandlerError, OutcomeUnknown, Output, Step, handler
from .outcomes import CHECK_FIRST
from .plugin import BusPlugin
from .records import Record
from .screen import Screen, rescreened
from .submission import Submission, submit
lazy from .ledger import OUTCOMES, STATES, Ledger

__all__ = [
    "CHECK_FIRST",
    "OUTCOMES",
    "STATES",
    "BlockingContext",
    "Bus",
    "BusPlugin",
    "Context",
    "Event",
    "Handler",
    "HandlerError",
    "Ledger",
    "OutcomeUnknown",
    "Output",
    "Record",
    "Screen",
    "Step",
    "Submission",
    "handler",
    "rescreened",
    "submit",
]
