"""The Agent Client Protocol, both ways: `hostbus acp` serves editors, and the handler `acp` runs other agents."""

from .agents import Agent
from .plugin import Acp

__all__ = ["Acp", "Agent"]
