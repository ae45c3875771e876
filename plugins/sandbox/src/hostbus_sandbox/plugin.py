"""The sandbox as a plugin: its settings, and the boundary that they draw for a session."""

# ruff: noqa: PTH111

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import attrs

from hostbus import Host, Session, ToolError, hookimpl

from .boundary import Boundary, Mode
from .git import GitSurvey, enclosing_trees, shared_folder
from .launch import Backend, Hookspecs, Launch
from .paths import Resolver, as_path, depth_of_nearest, is_within, real, trusted_program
from .places import TMP, secret_places
lazy from .bubblewrap import Bubblewrap
lazy from .environment import environment

type Access = Literal["network", "full"]


def _usable_texts(_: object, field: attrs.Attribute[Any], value: Iterable[str]) -> None:
    if any(not text or "\0" in text for text in value):
        raise ValueError(f"{field.name!r} has an entry that is empty or holds a NUL character")


def _usable_variables(_: object, field: attrs.Attribute[Any], value: dict[str, str]) -> None:
    if any(not name or "=" in name or "\0" in name + text for name, text in value.items()):
        raise ValueError(f"{field.name!r} has a name that is empty or holds '=', or a NUL character")


@attrs.define(kw_only=True, eq=False)
class Sandbox:
    """Confines commands and file tools: what they may read, write and reach."""

    hostbus_hookspecs = Hookspecs

    mode: Mode = "workspace-write"
    network: bool = False
    hidden: tuple[str, ...] = attrs.field(default=(), validator=_usable_texts)
    readable: tuple[str, ...] = attrs.field(default=(), validator=_usable_texts)
    writable: tuple[str, ...] = attrs.field(default=(), validator=_usable_texts)
    pass_env: tuple[str, ...] = attrs.field(default=(), validator=_usable_texts)
    env: dict[str, str] = attrs.field(factory=dict, validator=_usable_variables)
    _surveys: dict[Path, GitSurvey] = attrs.field(factory=dict, init=False)
    _diagnosed: tuple[Backend, str | None] | None = attrs.field(default=None, init=False)

    @hookimpl
    async def hostbus_doctor(self, host: Host) -> list[str]:
        return [obstacle] if (obstacle := await self.obstacle(host)) else []

    async def obstacle(self, host: Host) -> str | None:
        """Why no sandbox can start, with the remedy. The answer never changes, so an approval can rest on it."""
        return None if self.mode == "full-access" else (await self._backend(host))[1]

    async def _backend(self, host: Host) -> tuple[Backend, str | None]:
        if self._diagnosed is None:
            chain = host.hooks.get("hostbus_sandbox_backend")
            backend = (chain and await chain.first(host=host)) or Bubblewrap(self._own_folders(host.workspace))
            problem = await backend.diagnose()
            self._diagnosed = self._diagnosed or (backend, problem and f"No sandbox can start: {problem}")
        return self._diagnosed

    async def launch(
        self, session: Session, argv: Sequence[str], *, access: Access | None = None, readable: Iterable[Path] = ()
    ) -> Launch:
        """Say how to start *argv*. The caller must have a person's approval for any *access*.

        *readable* folders are visible wherever they are. It raises `ToolError` if the sandbox cannot be had.
        """
        boundary = self.boundary(session, access=access, readable=readable)
        env = environment(boundary, self.pass_env) | {"PWD": str(boundary.workspace)} | self.env
        if boundary.mode == "full-access":
            launch = Launch(argv=list(argv))
        else:
            backend, obstacle = await self._backend(session.host)
            if obstacle:
                raise ToolError("SANDBOX_UNAVAILABLE", obstacle)
            # These are set only inside, or the back end's own program could load a library from the workspace.
            if for_loader := [f"{name}={env.pop(name)}" for name in list(env) if name.startswith("LD_")]:
                argv = ["/usr/bin/env", *for_loader, *argv]
            try:
                if boundary.is_hidden(boundary.workspace):
                    raise OSError(f"the workspace {boundary.workspace} is itself hidden; work in another folder")
                boundary.temporary.mkdir(parents=True, exist_ok=True)
                launch = backend.wrap(boundary, argv)
            except OSError as error:
                raise ToolError("NOT_STARTED", f"The sandbox did not start, so nothing ran: {error}") from error
            launch.guards = boundary.guards
        launch.cwd, launch.env = str(boundary.workspace), env
        return launch

    def boundary(self, session: Session, *, access: Access | None = None, readable: Iterable[Path] = ()) -> Boundary:
        host, resolver = session.host, Resolver()
        workspace = session.workspace  # Already real. To resolve it again would follow a link put in its place.
        temporary = as_path(resolver.real(f"{session.folder}/tmp"))
        if self.mode == "full-access" or access == "full":
            return Boundary(mode="full-access", workspace=workspace, temporary=temporary, network=True)
        places = (str(host.home), str(host.files), *secret_places(), *_absolute(self.hidden, workspace))
        hidden = tuple(map(as_path, {resolver.real(path) for path in places}))
        own = self._own_folders(workspace)
        needed = [path for path in _granted(_needed_in_tmp(workspace), own) if not depth_of_nearest(path, hidden)]
        named = _granted([*_absolute(self.readable, workspace), *map(str, readable)], own)
        network = self.network or access == "network"
        return Boundary(
            mode=self.mode,
            workspace=workspace,
            temporary=temporary,
            network=network,
            hidden=hidden,
            readable=(*own, *needed, *named),
            writable=own if self.mode == "workspace-write" else (),
            find_controls=partial(self._controls, host, workspace, own, network),
        )

    def find_program(self, name: str, workspace: Path) -> str | None:
        """A program to run outside the sandbox: from the PATH, but not from where a command could have put it."""
        return trusted_program(name, self._own_folders(workspace))

    def _own_folders(self, workspace: Path) -> tuple[Path, ...]:
        named = list(_absolute(self.writable, workspace))
        shared = shared_folder(workspace)
        return (workspace, *([shared] if shared else []), *_granted(named, (workspace, *named)))

    def _controls(self, host: Host, workspace: Path, own: tuple[Path, ...], network: bool) -> Iterator[str]:
        yield from map(str, host.controls)
        # The host loads code from its Python as it runs, and any `.pth` file there is run, so only the whole will do.
        if not network:  # With the network, installing packages is ordinary work.
            yield from (prefix for prefix in {sys.prefix, sys.base_prefix} if real(prefix) not in own)
        yield str(presets := host.home / "presets")
        yield from map(str, presets.iterdir() if presets.is_dir() else ())
        if workspace not in self._surveys:
            self._surveys[workspace] = GitSurvey(workspace, own)
        yield from self._surveys[workspace].controls()


def _absolute(names: Iterable[str], workspace: Path) -> Iterator[str]:
    return (str(workspace / os.path.expanduser(name)) for name in names)


def _granted(paths: Iterable[str], writable: Sequence[str | Path]) -> Iterator[Path]:
    """The real paths, but for those reached through a link that a command could have made."""
    for path in paths:
        resolver = Resolver()
        found = resolver.real(path)
        if not any(depth_of_nearest(link.rpartition("/")[0], writable) for link in resolver.links):
            yield as_path(found)


def _needed_in_tmp(workspace: Path) -> Iterator[str]:
    """What ordinary work needs of the machine's /tmp: the repository round the workspace, the home, and programs."""
    programs = (folder.removesuffix("/bin") for folder in os.get_exec_path())
    for folder in (*enclosing_trees(str(workspace)), str(Path.home()), *programs):
        if is_within(folder, TMP) and as_path(folder) != TMP:
            yield folder


def sandbox_of(host: Host) -> Sandbox:
    """The host's sandbox. If the preset does not mention it, this is a new default one, which the caller may keep."""
    for plugin in reversed(list(host.hooks.plugins.values())):
        if isinstance(plugin, Sandbox):
            return plugin
    return Sandbox(mode="full-access") if host.preset.settings.plugins.get("sandbox") is False else Sandbox()


def boundary_of(session: Session) -> Boundary:
    """The session's boundary as it is now. Ask again for each call, since links and repositories come and go."""
    return sandbox_of(session.host).boundary(session)
