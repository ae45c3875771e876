"""The tools that write: load the file, plan, keep an undo, and replace it."""

import asyncio
import inspect
import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import attrs
from filelock import FileLock

from hostbus import Call, Host, Signature, Tool, ToolError, in_thread

from . import diffs, disk, history, plans, text
from .access import Access, Target
from .plans import Current, Plan

PLANNERS: Mapping[str, Callable[..., Plan]] = {
    each.__name__: each for each in (plans.write, plans.edit, plans.undo_edit)
}


@attrs.frozen
class _Prepared:
    current: Current
    status: os.stat_result | None
    plan: Plan
    used_undo: int | None


@attrs.frozen
class Writer:
    access: Access
    _turn: asyncio.Lock = attrs.Factory(asyncio.Lock)  # Edits of one file that arrive together all get made.

    def tools(self) -> list[Tool]:
        return [
            Tool(
                name=name,
                description=inspect.getdoc(planner) or "",
                parameters=Signature(planner, (Current,)),
                run=self._run,
                exclusive=True,
            )
            for name, planner in PLANNERS.items()
        ]

    async def preview(self, call: Call) -> str:
        try:
            prepared = await _prepare(call, await self.access.judged(call), call.arguments)
        except ToolError as error:
            return f"As the file is now, this would fail: {error.message}"
        current = prepared.current
        return await in_thread(partial(diffs.unified, current.path, current.content, prepared.plan.content))

    async def _run(self, call: Call, arguments: Mapping[str, Any]) -> str:
        target = self.access.target(call)
        session, path = call.session, target.path
        async with self._turn:
            prepared = await _prepare(call, target, arguments)
            before, after, summary = prepared.current.content, prepared.plan.content, prepared.plan.summary
            version = await in_thread(partial(history.version_of, after))
            kept = None
            if before == after:
                summary = f"{prepared.current.path} already had this content, so nothing was changed."
            else:
                if after is not None and version and not prepared.used_undo:
                    # Before the change, so that no crash leaves a change that cannot be undone.
                    if undo := await in_thread(partial(history.Undo.of, before, after, version)):
                        kept = await history.keep(session, path, undo)
                    else:
                        summary += " The change is too large for undo_edit."
                try:
                    with disk.explained(path):
                        await in_thread(partial(disk.replace, path, after, prepared.status, _lock(session.host)))
                except ToolError:
                    await session.host.store.write(history.forgetting(kept))
                    raise
            changes = history.noting(session, path, version), history.forgetting(prepared.used_undo)
            await session.host.store.write(lambda db: [change(db) for change in changes])
        return summary


async def _prepare(call: Call, target: Target, arguments: Mapping[str, Any]) -> _Prepared:
    path = target.path
    content, status, version = await in_thread(partial(_load, path))
    number = history.undo_numbers(call.session, path).get(version or b"") if call.tool == "undo_edit" else None
    changed = history.last_seen(call.session, path) not in (None, version)
    undo = history.undo_at(call.session, number) if number else None
    current = Current(target.boundary.name_of(path), content, changed, undo)
    return _Prepared(current, status, await in_thread(partial(PLANNERS[call.tool], current, **arguments)), number)


def _load(path: Path) -> tuple[bytes | None, os.stat_result | None, bytes | None]:
    with disk.explained(path):
        try:
            file = disk.open_file(path)
        except FileNotFoundError:
            return None, None, None
        with file:
            status = os.fstat(file.fileno())
            text.require_size(path, status.st_size)
            content = file.read()
    return content, status, history.version_of(content)


def _lock(host: Host) -> AbstractContextManager[object]:
    """Keeps other hosts out between the last look at a file and the rename."""
    return FileLock(host.home / "files.lock") if host.store.path else nullcontext()
