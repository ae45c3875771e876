"""Rules that allow a call, put it to a person or deny it. The sandbox, not a rule, is the boundary."""

from .plugin import Policy

__all__ = ["Policy"]
