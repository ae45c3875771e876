"""Subagents: child sessions that run as jobs of the bus, with no more rights than their parent."""

lazy from .commands import call_in_session, show_result, viewed_session
lazy from .plugin import Subagents
lazy from .records import discard
lazy from .reports import screened_text, text_of
lazy from .steps import resumable, stop_job, value_of
lazy from .tools import Background

__all__ = [
    "Background",
    "Subagents",
    "call_in_session",
    "discard",
    "resumable",
    "screened_text",
    "show_result",
    "stop_job",
    "text_of",
    "value_of",
    "viewed_session",
]
