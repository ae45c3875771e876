"""A page, and what its functions are given."""

import re
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from hostbus import ConfigError, HostbusError
lazy from hostbus import Host, Session, Store, require_session

from .blocks import Block, Link
lazy from .console import Console

type View = Callable[[Visit], Awaitable[Sequence[Block]]]
type Action = Callable[[Visit], Awaitable[str | Link | None]]


@attrs.frozen
class Page:
    """The page at `/NAME`. `view` must change nothing: while `live`, it runs again whenever the store changes.

    An action returns a message to show, a `Link` to follow, or `None`. A `HostbusError` from either is shown.
    """

    name: str = attrs.field(validator=attrs.validators.matches_re(re.compile(r"[a-z][a-z0-9-]*")))
    title: str
    view: View
    actions: Mapping[str, Action] = frozendict()
    live: bool = attrs.field(default=True, kw_only=True)


@attrs.frozen
class Upload:
    name: str
    data: bytes


@attrs.frozen
class Visit:
    """One look at a page, or one action. `values` has the query, or the fields of the form."""

    console: Console
    values: Mapping[str, str] = frozendict()
    uploads: Sequence[Upload] = ()
    _host: Host | None = None

    @property
    def store(self) -> Store:
        return self.console.store

    @property
    def host(self) -> Host:
        """The host of the console's own preset, which has your plugin. In a view it may lack MCP servers' tools."""
        if self._host is None:
            raise ConfigError("Only a plugin's page has a host.")
        return self._host

    def __getitem__(self, name: str) -> str:
        """A value that must be there."""
        if not self.values.get(name):
            raise ConfigError(f"Give a value for {name}.")
        return self.values[name]

    def get(self, name: str, default: str = "") -> str:
        return self.values.get(name) or default

    def number(self, name: str, default: int = 0) -> int:
        """A value that is a whole number, such as a position in a list."""
        text = self.get(name, str(default))
        if not re.fullmatch(r"[0-9]{1,18}", text):
            raise ConfigError(f"{name} must be a whole number, unlike {text[:40]!r}.")
        return int(text)

    async def session(self, session_id: str, preset: str | None = None) -> Session:
        """For an action: a stored session, on a host with its own preset, workspace and MCP servers."""
        row = require_session(self.store, session_id)
        # Not `host.session`, which may write to the row.
        return Session(await self.console.hosts.get(preset or row["preset"], row["workspace"]), row)

    async def reader(self, session_id: str, preset: str | None = None) -> Session:
        """For a view: a stored session, with its preset's policies to screen with. Its workspace may be gone.

        It raises `HostbusError` if the preset cannot load.
        """
        row = require_session(self.store, session_id)
        try:
            return Session(await self.reading_host(preset or row["preset"], Path(row["workspace"])), row)
        except ConfigError as error:
            advice = "`hostbus sessions export` prints what is stored."
            raise HostbusError(
                "RESULT_WITHHELD", f"This is withheld, as its policies cannot be asked. {advice}\n{error}"
            ) from error

    async def reading_host(self, preset: str, workspace: Path) -> Host:
        """For a view: a host with the policies of *preset*. It starts no MCP server, and *workspace* may be gone."""
        folder = workspace if workspace.is_dir() else self.console.workspace
        return await self.console.hosts.get(preset, folder, connect=False)

    def start(self, work: Coroutine[Any, Any, object]) -> None:
        """Run *work*, such as `session.call(...)`, for as long as the console lives. A failure is shown."""
        self.console.start(work)
