"""The sandbox: one boundary for commands and file tools."""

from .boundary import Boundary, Mode
from .plugin import Sandbox, boundary_of, sandbox_of

__all__ = ["Boundary", "Mode", "Sandbox", "boundary_of", "sandbox_of"]
