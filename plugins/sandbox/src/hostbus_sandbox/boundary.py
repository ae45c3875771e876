"""What a session's tools may read and write. The file tools and the sandbox's back end both follow it."""

from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Literal

import attrs

from .git import is_control_by_name
from .paths import depth_of_nearest, is_within, real
from .places import TMP

type Mode = Literal["read-only", "workspace-write", "full-access"]


@attrs.frozen(kw_only=True, eq=False)
class Boundary:
    """All of its paths are real ones. Where two rules enclose a path the nearer wins, and a tie goes to `hidden`."""

    mode: Mode
    workspace: Path
    temporary: Path  # The session's own folder, which commands see as /tmp.
    network: bool = False
    hidden: tuple[Path, ...] = ()
    readable: tuple[Path, ...] = ()  # Visible even inside a hidden folder, or the machine's /tmp.
    writable: tuple[Path, ...] = ()
    _find_controls: Callable[[], Iterable[Path]] = tuple

    @cached_property
    def controls(self) -> dict[Path, Path]:
        """Presets, git hooks and git configuration, present or not: the name that each is used by, and its real path."""
        return {path: real(path) for path in self._find_controls()}

    def is_hidden(self, path: Path) -> bool:
        """Whether the real *path* is out of sight."""
        depth = depth_of_nearest(path, self.hidden)
        return depth > 0 and depth >= depth_of_nearest(path, (*self.readable, *self.writable, self.temporary))

    def is_in_writable_folder(self, path: Path) -> bool:
        return depth_of_nearest(path, self.writable) > 0 and not self.is_hidden(path)

    def refusal(self, path: Path, *, write: bool) -> str | None:
        """Why *path* may not be read or written, or `None` if it may. It is judged with its links resolved."""
        if self.mode == "full-access":
            return None
        path = real(path)
        if self.is_hidden(path):
            return f"{path} is hidden by the sandbox, since it may hold credentials or the host's own data"
        if not write:
            return None
        if self.mode == "read-only":
            return f"{path} cannot be changed, since the sandbox is read-only"
        if is_within(path, self.temporary):
            return None
        if not self.is_in_writable_folder(path):
            return f"{path} is outside the workspace {self.workspace}"
        if is_control_by_name(path) or depth_of_nearest(path, self.controls.values()):
            return f"{path} is protected: presets, git hooks and git's configuration are for the user to change"
        return None

    def locate(self, path: str | Path) -> Path:
        """The real path of what a command calls *path*: relative to the workspace, and with the session's own /tmp.

        A file that only the machine's /tmp has is found there.
        """
        found = real(self.workspace / path)
        shared = (*self.readable, *self.writable, self.temporary)
        if self.mode == "full-access" or not is_within(found, TMP) or depth_of_nearest(found, shared) >= len(str(TMP)):
            return found
        if not is_within(self.workspace / path, TMP) or is_within(self.workspace / path, self.workspace):
            return found  # A link led there, and must not seem to lead elsewhere.
        own = real(self.temporary / found.relative_to(TMP))
        return own if own.exists() or not found.exists() else found
