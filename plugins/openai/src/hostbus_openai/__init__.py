"""Models over Chat Completions: OpenAI, and servers that copy its API."""

from .provider import OpenAI

__all__ = ["OpenAI"]
