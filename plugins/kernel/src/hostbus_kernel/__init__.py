"""The `eval` tool: a lasting IPython kernel for each session, whose cells call the other tools."""

from .plugin import Kernel

__all__ = ["Kernel"]
