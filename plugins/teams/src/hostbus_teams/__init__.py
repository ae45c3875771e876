"""Teams: subagents with roles who take turns at a public log."""

lazy from .plugin import Teams

__all__ = ["Teams"]
