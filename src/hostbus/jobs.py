"""What a job service and the job tools see of a piece of slow work."""

from typing import Any, Protocol

from .calls import Call
lazy from .session import Session


class Job(Protocol):
    """Its maker runs the work. `id` is unique within `session`. Each *call* is that of the job tool which asks."""

    @property
    def id(self) -> str: ...

    @property
    def session(self) -> Session: ...

    @property
    def outlives_host(self) -> bool:
        """Whether the work can be taken up again after this host closes."""

    async def ended(self, timeout: float) -> bool:
        """Return `True` once the work has ended, or `False` after *timeout* seconds."""

    async def wait(self, call: Call, timeout: float | None) -> dict[str, Any]:
        """Report the job's state once it has ended, or after *timeout* seconds."""

    async def output(self, call: Call, offset: int) -> dict[str, Any]:
        """Report the job's state now, with any output from byte *offset*."""

    async def kill(self, call: Call) -> dict[str, Any]:
        """Ask the work to stop, and report the job's state."""
