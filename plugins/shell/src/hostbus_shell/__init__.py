"""The `bash` tool: sandboxed commands that outlive the host."""

from .plugin import Shell

__all__ = ["Shell"]
