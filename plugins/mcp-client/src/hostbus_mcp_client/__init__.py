"""The tools of MCP servers, as handlers on the bus."""

from .plugin import McpClient
from .servers import Server, expanded

__all__ = ["McpClient", "Server", "expanded"]
