"""What outlives a page: hosts, the turns and calls that were started here, and questions that wait for an answer."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import attrs

from hostbus import (
    ConfigError,
    Host,
    HostbusError,
    ModelFinished,
    Result,
    Session,
    Store,
    TextArrived,
    TurnFinished,
    describe,
    hookimpl,
    load_preset,
    new_id,
    open_store,
    require_session,
)
from hostbus_approvals import Answer, Question
from hostbus_bus import Ledger

from .changes import Changes
from .hosts import Hosts
from .pages import Page
from .plugin import Web

logger = logging.getLogger("hostbus")
DEFAULT_PRESET = "assistant"
_KEPT_FAULTS = 5
_MIGRATIONS = ["CREATE TABLE web_models (position INTEGER PRIMARY KEY, name TEXT NOT NULL) STRICT"]


@attrs.frozen
class Asked:
    question: Question
    answer: asyncio.Future[Answer]
    at: float = attrs.Factory(time.time)


class Console:
    def __init__(self, store: Store, ledger: Ledger, home: Path, workspace: Path, plugins: Sequence[object]) -> None:
        self.store = store
        self.ledger = ledger
        self.home = home
        self.workspace = workspace
        self.preset = DEFAULT_PRESET
        self.settings = Web()
        self.changes = Changes(store)
        self.plugin_pages: list[Page] = []
        self.questions: dict[str, Asked] = {}
        self.turns: dict[str, asyncio.Task[Any]] = {}
        self.arriving: dict[str, list[str]] = {}  # By session: the reply that its model is still writing.
        self.faults: dict[str, str] = {}
        self.checkup: str | None = None  # What `hostbus doctor` last printed.
        self._in_use: list[Host] = []
        self._tasks: set[asyncio.Task[Any]] = set()
        self.hosts = Hosts(home, [*plugins, _Listener(self)], self._in_use)

    async def load(self, preset: str) -> None:
        """Take the settings and the pages of *preset*."""
        lacks_us = load_preset(preset, self.home).settings.plugins.get("web", False) is False
        host = await self.hosts.get(preset, self.workspace, *[Web()] * lacks_us, connect=False)
        self._in_use.append(host)
        pages = []
        for hook in reversed(host.hooks["hostbus_web_pages"]):
            with host.loading(hook.plugin):
                for page in await hook.answer({}) or ():
                    if not isinstance(page, Page):
                        raise ConfigError(f"hostbus_web_pages gave a {type(page).__name__}, which is not a Page")
                    pages.append(page)
        self.preset, self.plugin_pages = preset, pages
        self.settings = next(plugin for plugin in host.hooks.plugins.values() if isinstance(plugin, Web))

    async def host_for(self, page: Page, *, connect: bool) -> Host | None:
        """A plugin's page uses the console's host, which must have the policies that its preset has now."""
        return await self.hosts.get(self.preset, self.workspace, connect=connect) if page in self.plugin_pages else None

    async def session(self, session_id: str, preset: str | None = None) -> Session:
        row = require_session(self.store, session_id)
        # Not `host.session`, which may write to the row.
        return Session(await self.hosts.get(preset or row["preset"], row["workspace"]), row)

    async def reading_host(self, preset: str, workspace: Path) -> Host:
        return await self.hosts.get(preset, workspace if workspace.is_dir() else self.workspace, connect=False)

    async def reader(self, session_id: str, preset: str | None = None) -> Session:
        """The session on a host with the policies of *preset*, to screen what is stored. Its folder may be gone."""
        row = require_session(self.store, session_id)
        try:
            return Session(await self.reading_host(preset or row["preset"], Path(row["workspace"])), row)
        except ConfigError as error:
            advice = "`hostbus sessions export` prints what is stored."
            raise HostbusError(
                "RESULT_WITHHELD", f"This is withheld, as its policies cannot be asked. {advice}\n{error}"
            ) from error

    def start[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def start_turn(self, session_id: str, work: Coroutine[Any, Any, object]) -> None:
        """Start *work* as the one thing that the console does for the session, which a person can stop."""
        if session_id in self.turns:
            work.close()
            raise HostbusError("SESSION_BUSY", f"{session_id} is running. Wait for it, or stop it.")
        task = self.turns[session_id] = self.start(work)
        task.add_done_callback(lambda _: self.turns.pop(session_id))

    def _reap(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        self.changes.announce()
        if task.cancelled():
            return
        if error := task.exception():
            if not isinstance(error, HostbusError):
                logger.error("Work that the console started raised", exc_info=error)
            self.report(describe(error))
        elif isinstance(result := task.result(), Result) and result.error and result.error.code != "CANCELLED":
            self.report(f"{result.error.code}: {result.error.message}")

    def report(self, fault: str) -> None:
        """Show *fault* on every page until it is dismissed."""
        self.faults = dict([*self.faults.items(), (new_id(), fault)][-_KEPT_FAULTS:])

    async def ask(self, question: Question) -> Answer:
        name, asked = new_id(), Asked(question, asyncio.get_running_loop().create_future())
        self.questions[name] = asked
        self.changes.announce()
        try:
            return await asked.answer
        finally:
            del self.questions[name]
            self.changes.announce()

    async def hear(self, event: object) -> None:
        match event:
            case TextArrived(session, text):
                self.arriving.setdefault(session.id, []).append(text)
            case ModelFinished(session) | TurnFinished(session) if session.id in self.arriving:
                await session.host.store.flush()  # The stored reply takes its place, with no gap.
                self.arriving.pop(session.id, None)
            case _:
                return
        self.changes.announce()

    @asynccontextmanager
    async def using(self, session: Session) -> AsyncIterator[Session]:
        """Keep its host open, as a turn needs between calls."""
        self._in_use.append(session.host)
        try:
            yield session
        finally:
            self._in_use.remove(session.host)

    async def close(self) -> None:
        await self.hosts.close()  # First, since cancelling a caller would cancel its job.
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


@attrs.frozen(eq=False)
class _Listener:
    _console: Console

    @hookimpl(optionalhook=True)
    async def hostbus_ask_person(self, question: Question) -> Answer:
        return await self._console.ask(question)

    @hookimpl
    async def hostbus_observe(self, event: object) -> None:
        await self._console.hear(event)


@asynccontextmanager
async def open_console(
    preset: str | None, home: Path, workspace: Path, plugins: Sequence[object] = ()
) -> AsyncIterator[Console]:
    """A *preset* that was named must load. Without the default one, only the plugins' pages are missing."""
    async with open_store(home) as store:
        await store.migrate("web", _MIGRATIONS)
        console = Console(store, await Ledger.of(store), home, workspace, plugins)
        try:
            try:
                await console.load(preset or DEFAULT_PRESET)
            except ConfigError as error:
                if preset:
                    raise
                console.report(f"Plugins' pages are missing, as the preset {DEFAULT_PRESET} cannot load: {error}")
            yield console
        finally:
            await console.close()
