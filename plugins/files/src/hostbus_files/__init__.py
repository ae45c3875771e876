"""Tools that read, write, edit and search files."""

from .plugin import Files

__all__ = ["Files"]
