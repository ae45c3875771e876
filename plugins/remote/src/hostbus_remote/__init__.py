"""Handlers and commands on other machines, with Temporal to carry them."""

from .plugin import Remote

__all__ = ["Remote"]
