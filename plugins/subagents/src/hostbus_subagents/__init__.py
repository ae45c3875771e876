"""Subagents: child sessions that run as jobs of the bus, with no more rights than their parent."""

lazy from .commands import call_in_session
lazy from .plugin import Subagents
lazy from .steps import resumable, stop_job, value_of
lazy from .tools import Background

__all__ = ["Background", "Subagents", "call_in_session", "resumable", "stop_job", "value_of"]
