"""Skills in the Agent Skills format, and the command that sets a project up."""

from .plugin import Skills

__all__ = ["Skills"]
