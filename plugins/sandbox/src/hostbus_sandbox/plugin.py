"""The sandbox as a plugin: its settings, and the boundary that they draw for a session."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import attrs

from hostbus import Host, Session

from .boundary import Boundary, Mode
from .git import GitSurvey, shared_folder
from .paths import real
from .places import secret_places


@attrs.define(kw_only=True, eq=False)
class Sandbox:
    """Confines commands and file tools: what they may read, write and reach."""

    mode: Mode = "workspace-write"
    network: bool = False
    _git: GitSurvey = attrs.field(factory=GitSurvey, init=False)

    def boundary(self, session: Session) -> Boundary:
        host, workspace = session.host, real(session.workspace)
        temporary = real(session.folder / "tmp")
        if self.mode == "full-access":
            return Boundary(mode=self.mode, workspace=workspace, temporary=temporary, network=True)
        own = (workspace, *filter(None, [shared_folder(workspace)]))
        return Boundary(
            mode=self.mode,
            workspace=workspace,
            temporary=temporary,
            network=self.network,
            hidden=tuple({real(path) for path in (host.home, host.files, *secret_places())}),
            readable=own,
            writable=own if self.mode == "workspace-write" else (),
            find_controls=partial(self._controls, host, workspace),
        )

    def _controls(self, host: Host, workspace: Path) -> Iterator[Path]:
        files = {origin.rpartition(":")[0] for origin in host.preset.document.origins.values()}
        yield from (Path(file) for file in files if file)
        yield host.home / "presets"
        yield from (host.home / "presets").glob("*")
        yield from self._git.controls(workspace)


def sandbox_of(host: Host) -> Sandbox:
    """The host's sandbox. A preset that does not mention it gets the default one."""
    for plugin in reversed(list(host.hooks.plugins.values())):
        if isinstance(plugin, Sandbox):
            return plugin
    return Sandbox(mode="full-access") if host.preset.settings.plugins.get("sandbox") is False else Sandbox()


def boundary_of(session: Session) -> Boundary:
    """The session's boundary as it is now. Ask again for each call, since links and repositories come and go."""
    return sandbox_of(session.host).boundary(session)
