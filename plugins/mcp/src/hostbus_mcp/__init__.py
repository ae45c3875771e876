"""Serve a preset's tools over MCP. Only the command imports the SDK."""

from .plugin import Mcp

__all__ = ["Mcp"]
