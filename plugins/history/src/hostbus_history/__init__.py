"""Searching and reading a workspace's past sessions."""

from .plugin import History

__all__ = ["History"]
