"""The sandbox: one boundary for commands and file tools."""

from .boundary import Boundary, Mode
from .guards import Guards, restore
from .launch import Backend, Launch
from .plugin import Access, Sandbox, boundary_of, sandbox_of
lazy from .outside import script_outside

__all__ = [
    "Access",
    "Backend",
    "Boundary",
    "Guards",
    "Launch",
    "Mode",
    "Sandbox",
    "boundary_of",
    "restore",
    "sandbox_of",
    "script_outside",
]
