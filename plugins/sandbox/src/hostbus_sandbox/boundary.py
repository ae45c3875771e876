"""What a session's tools may read and write. The file tools and the sandbox's back end both follow it."""

import os
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Literal

import attrs

from .git import is_control_by_name
from .guards import Guards
from .paths import AnyPath, Resolver, as_path, depth_of_nearest, is_within, real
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
    _find_controls: Callable[[], Iterable[str]] = tuple

    @cached_property
    def _controls(self) -> tuple[list[str], dict[str, str]]:
        resolver = Resolver()
        return sorted({resolver.real(path) for path in self._find_controls()}), resolver.links

    @cached_property
    def protected(self) -> tuple[Path, ...]:
        """The host's presets and Python, and git's hooks and configuration, in writable folders, present or not."""
        return tuple(as_path(path) for path in self._controls[0] if self.is_in_writable_folder(path))

    @cached_property
    def guards(self) -> Guards:
        """What `restore` must see to after a command: the absent protected paths, and the links to protected ones."""
        links = {path: target for path, target in self._controls[1].items() if self.is_in_writable_folder(path)}
        return links | {str(path): None for path in self.protected if not os.path.lexists(path)}

    def is_hidden(self, path: AnyPath) -> bool:
        """Whether the real *path* is out of sight."""
        depth = depth_of_nearest(path, self.hidden)
        return depth > 0 and depth >= depth_of_nearest(path, (*self.readable, *self.writable, self.temporary))

    def is_in_writable_folder(self, path: AnyPath) -> bool:
        depth = depth_of_nearest(path, self.writable)
        return depth > 0 and depth > depth_of_nearest(path, self.hidden)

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
        if is_control_by_name(path) or depth_of_nearest(path, self.protected):
            controls = "hostbus's presets and Python environment, and git's hooks and configuration"
            return f"{path} is protected: {controls}, are for the user to change"
        return None

    def name_of(self, path: Path) -> Path:
        """What a command calls the real *path*."""
        is_mapped = self.mode != "full-access" and is_within(path, self.temporary)
        return TMP / path.relative_to(self.temporary) if is_mapped else path

    def locate(self, path: AnyPath) -> Path:
        """The real path of what a command calls *path*: relative to the workspace, and with the session's own /tmp.

        A file or folder that only the machine's /tmp has is found there.
        """
        named = self.workspace / path
        found = real(named)
        shared = depth_of_nearest(found, (*self.readable, *self.writable, self.temporary)) >= len(str(TMP))
        if self.mode == "full-access" or shared or not is_within(found, TMP):
            return found
        if not is_within(named, TMP) or is_within(named, self.workspace):
            return found  # A link led there, and must not seem to lead elsewhere.
        inner = found.relative_to(TMP)
        for part in (inner, *inner.parents)[:-1]:
            if os.path.lexists(self.temporary / part):
                break
            if os.path.lexists(TMP / part):
                return found
        return real(self.temporary / inner)
