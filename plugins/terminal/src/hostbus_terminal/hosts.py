"""Opening the host and the session that a command line names."""

import asyncio
import sqlite3
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

from hostbus import (
    DEFAULT_PRESET,
    Host,
    ModelFinished,
    Session,
    Store,
    TextArrived,
    find_session,
    home_folder,
    open_host,
    open_store,
)

from .display import Display
from .printing import say
from .running import signals


@asynccontextmanager
async def shown_host(
    preset: str, display: Display, workspace: str | None = None, *, plugins: Sequence[object] = ()
) -> AsyncIterator[Host]:
    """A host whose events are on *display*, and which SIGTERM shuts down."""
    closing: list[asyncio.Task[None]] = []
    stdout = sys.stdout
    if not display.streams:  # What a tool prints must not pass for the result.
        sys.stdout = sys.stderr

    async def hear(event: object) -> None:
        if not (isinstance(event, TextArrived | ModelFinished) and event.session.caller):  # That is for its caller.
            await display.hear(event)

    try:
        async with open_host(preset, workspace=workspace, plugins=plugins) as host, host.observe(hear):
            task = asyncio.current_task()

            async def shut_down() -> None:
                await host.close()
                if closing and task:  # Still busy with something that the host does not own, such as a model.
                    task.cancel()

            signals().on_shutdown = lambda: closing.append(asyncio.create_task(shut_down()))
            try:
                yield host
            finally:
                signals().on_shutdown = lambda: None
                while closing:
                    await closing.pop(0)
    finally:
        display.close()
        sys.stdout = stdout


async def preset_for(preset: str | None, session_id: str | None, default: str = DEFAULT_PRESET) -> str:
    """The preset that was named, else that of the session, else *default*."""
    if preset is None and session_id is not None:
        async with open_store(home_folder()) as store:
            if (row := find_session(store, session_id)) and not row["shared"]:
                return str(row["preset"])
    return preset or default


async def named_session(host: Host, session_id: str | None) -> Session:
    session = await host.session(session_id)
    if session.workspace != host.workspace:
        say(f"The session {session.id} has unfinished work in {session.workspace}, so it stays there.", err=True)
    return session


@asynccontextmanager
async def calling_session(
    preset: str | None, session_id: str | None, default: str = DEFAULT_PRESET
) -> AsyncIterator[Session]:
    """Where a command makes its call: in the session that is named, or else in the workspace's own."""
    async with shown_host(await preset_for(preset, session_id, default), Display()) as host:
        yield await (host.workspace_session() if session_id is None else named_session(host, session_id))


@asynccontextmanager
async def migrated_store(migrate: Callable[[Store], Awaitable[object]]) -> AsyncIterator[Store]:
    """The user's store with a plugin's tables, and no host."""
    async with open_store(home_folder()) as store:
        await migrate(store)
        yield store


def presets_with_work(db: sqlite3.Connection, row: sqlite3.Row) -> list[str]:
    """In a workspace's own session each call has brought its own."""
    sql = "SELECT DISTINCT preset FROM calls INDEXED BY open_calls WHERE session = ? AND finished IS NULL"
    others = [preset for (preset,) in db.execute(sql, (row["number"],)) if preset != row["preset"]]
    return [*others, row["preset"]] if row["shared"] else [row["preset"]]
