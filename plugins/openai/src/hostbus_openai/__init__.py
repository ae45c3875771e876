"""Models over Chat Completions: OpenAI, and servers that copy its API."""

from .images import ImageFallback
from .provider import OpenAI

__all__ = ["ImageFallback", "OpenAI"]
