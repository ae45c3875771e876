"""How to start a program inside the boundary, and the hook through which a back end says so."""

# mypy: disable-error-code="empty-body"

import os
from collections.abc import Sequence
from typing import Protocol, Self

import attrs

from hostbus import Host, hookspec

from .boundary import Boundary
from .guards import Guards


@attrs.define(kw_only=True, eq=False)
class Launch:
    """Start `argv` in `cwd` with exactly `env`, in a session of its own, and with `fds` open under the same numbers.

    Start it from a thread that outlives it. Close the launch once it has started, and call `restore(guards)` once it
    has ended. A back end fills in the fields up to `started_mark`.
    """

    argv: list[str]
    fds: list[int] = attrs.Factory(list)
    wrapped: bool = False  # The first process only waits for the program, and its end takes all the others with it.
    status_fd: int | None = None  # A file among `fds`. If it lacks `started_mark` in the end, the program never ran.
    started_mark: bytes = b""
    cwd: str = "/"
    env: dict[str, str] = attrs.Factory(dict)
    guards: Guards = attrs.Factory(dict)

    def close(self) -> None:
        while self.fds:
            os.close(self.fds.pop())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Backend(Protocol):
    async def diagnose(self) -> str | None:
        """Say why no sandbox can start here and how to mend that, or return `None`. It is asked once for a host."""

    def wrap(self, boundary: Boundary, argv: Sequence[str]) -> Launch:
        """Say how to run *argv* within *boundary*, whose mode is never `full-access`. It may raise `OSError`."""


class Hookspecs:
    @hookspec(firstresult=True)
    def hostbus_sandbox_backend(self, host: Host) -> Backend | None:
        """Return what confines this host's commands, or `None`. If no plugin answers, bubblewrap does."""
