"""Models over Anthropic's Messages API."""

from .provider import Anthropic

__all__ = ["Anthropic"]
