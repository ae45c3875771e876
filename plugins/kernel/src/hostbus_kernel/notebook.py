"""A session's cells, one at a time, in a kernel that is started, saved and replaced as need be."""

import asyncio
from contextlib import suppress
from typing import Any

from hostbus import Session, Tool, ToolError, describe, new_id
from hostbus.strict_json import well_formed
from hostbus_bus import Context, HandlerError
from hostbus_sandbox import Access, Sandbox, restore

from . import notes
from .cells import Cell
from .custody import Custody, State
from .interpreter import find_python
from .manuals import manual, tools_of_cells
from .settings import Settings
lazy from .process import KernelLost, KernelProcess

_WATCH_SECONDS = 0.2
_MAX_NOTE_CHARACTERS = 2000


class Notebook:
    def __init__(self, session: Session, settings: Settings, sandbox: Sandbox, access: Access | None) -> None:
        self._session, self._settings, self._sandbox, self._access = session, settings, sandbox, access
        self._custody = Custody(session.folder / "kernel")
        self._busy = asyncio.Lock()
        self._kernel: KernelProcess | None = None
        self._token = ""  # What the state on disk says while this kernel's variables are the newest.
        self._is_saved = True
        self._notes: list[str] = []  # For the next result.
        self._tools: list[Tool] | None = None
        self._protected: set[tuple[str, int]] = set()
        self._save_wanted = asyncio.Event()
        self._keeper: asyncio.Task[None] | None = None

    async def run(self, ctx: Context, code: str, timeout: float | None) -> dict[str, Any]:
        async with self._busy:
            try:
                kernel = await self._prepare(ctx)
            except OSError as error:
                raise _not_started(describe(error)) from error
            cell = Cell(ctx)
            try:
                return await self._run_cell(kernel, cell, code, timeout)
            finally:
                cell.close(self._settings.log_bytes)

    # Before a cell

    async def _prepare(self, ctx: Context) -> KernelProcess:
        if not self._custody.is_held:
            await self._take_custody(ctx)
        if self._kernel:
            self._notes += restore(self._kernel.guards)
            if self._kernel.exit_code is not None:
                await self._drop_kernel()
            elif not self._protected_now() <= self._protected:  # Mounts cannot be added to a running sandbox.
                await self._snapshot()
                await self._drop_kernel()
        kernel = self._kernel or await self._start()
        try:
            await self._offer_tools(kernel)
        except KernelLost:
            await self._drop_kernel()
            kernel = await self._start()
        if self._is_saved:
            await self._mark_unsaved()
        return kernel

    async def _mark_unsaved(self) -> None:
        """On disk before a cell runs, so that a crash cannot hide that it did."""
        self._token = new_id()
        await self._custody.record(State(self._token, is_saved=False))
        self._is_saved = False

    async def _take_custody(self, ctx: Context) -> None:
        state = await self._custody.take(lambda: ctx.progress(0, "waiting for a cell in another process"))
        self._keeper = asyncio.create_task(self._keep())
        if state.token != self._token or not self._token:
            self._token, self._is_saved, self._notes = state.token, state.is_saved, list(state.notes)
            await self._drop_kernel()

    def _protected_now(self) -> set[tuple[str, int]]:
        """A file that was replaced, as `git config` does it, is a new one."""
        found = set()
        for path in self._sandbox.boundary(self._session, access=self._access).protected:
            try:
                found.add((str(path), path.lstat().st_ino))
            except OSError:
                found.add((str(path), 0))
        return found

    async def _start(self) -> KernelProcess:
        try:
            kernel = await self._launch()
            if not self._is_saved:
                self._notes.append(notes.UNSAVED if self._settings.snapshot_bytes else notes.NO_SNAPSHOTS)
            if self._settings.snapshot_bytes and await self._custody.give_snapshot(kernel.scratch):
                try:
                    self._notes += notes.about_loading(await kernel.request("load"))
                    kernel.scratch.truncate(0)
                except KernelLost:
                    self._notes.append(notes.UNUSABLE)
                    await self._drop_kernel()
                    kernel = await self._launch()
            await self._mark_unsaved()
        except BaseException:  # A kernel that lacks the variables must never be saved over them.
            await self._drop_kernel()
            raise
        return kernel

    async def _launch(self) -> KernelProcess:
        python = find_python(self._settings.python, self._session.workspace)
        if python is None:
            raise _not_started(f"there is no program {self._settings.python!r}. Correct the kernel's `python` setting.")
        kernel = self._kernel = KernelProcess()
        self._protected, self._tools = self._protected_now(), None
        await kernel.start(self._sandbox, self._session, python, self._access)
        try:
            await self._offer_tools(kernel)
        except KernelLost:
            await self._drop_kernel()
            said = kernel.last_words() or "no answer"
            raise _not_started(f"{python} failed ({said}). It needs the packages ipykernel and cloudpickle.") from None
        kernel.unlink_sockets()
        kernel.forget_output()  # What Python says as it starts is no cell's output.
        return kernel

    async def _offer_tools(self, kernel: KernelProcess) -> None:
        if (tools := tools_of_cells(self._session.host)) != self._tools:
            await kernel.request("tools", manuals={tool.name: well_formed(manual(tool)) for tool in tools})
            self._tools = tools

    async def _drop_kernel(self) -> None:
        if kernel := self._kernel:
            self._kernel = None
            try:
                await asyncio.shield(kernel.close())
            finally:
                self._notes += restore(kernel.guards)

    # A cell

    async def _run_cell(self, kernel: KernelProcess, cell: Cell, code: str, timeout: float | None) -> dict[str, Any]:
        kernel.bridge.cell = cell
        kernel.take_output()
        reply, timed_out = kernel.execute(code), False
        try:
            timed_out = not (await asyncio.wait([reply], timeout=timeout))[0]
        finally:
            try:
                obeyed = await kernel.stop_cell(reply)
            finally:
                has_reply = reply.done() and not reply.exception()
                if has_reply:
                    kernel.take_output()
                    self._notes += restore(kernel.guards)
                else:
                    await self._drop_kernel()
                unfinished = await kernel.bridge.end_cell()
        remarks = [f"The cell was stopped at its timeout of {timeout:g} s."] if timed_out else []
        if has_reply:
            result = cell.report(reply.result())
        else:
            why = f"ended with the exit code {kernel.exit_code}" if obeyed else "ignored the interrupt, and was killed"
            result = cell.report({"error": f"The kernel {why}."})
            remarks.append(notes.RESET)
        if unfinished:
            remarks.append(f"Tool calls that were still running when the cell ended were cancelled: {unfinished}.")
        if cell.is_unrecorded:
            remarks.append("Output was lost, since the session's folder cannot be written.")
        note = well_formed(" ".join(dict.fromkeys([*remarks, *self._notes])))[:_MAX_NOTE_CHARACTERS]
        self._notes = []
        return result | ({"timed_out": True} if timed_out else {}) | ({"note": note} if note else {})

    # Saving

    def save_soon(self) -> None:
        if self._custody.is_held:
            self._save_wanted.set()

    async def _keep(self) -> None:
        """Hold the variables until there is a reason to save them. Then another process may take them."""
        while not (self._save_wanted.is_set() or self._custody.is_wanted()):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._save_wanted.wait(), _WATCH_SECONDS)
        async with self._busy:
            self._save_wanted.clear()
            try:
                await self._snapshot()
                with suppress(OSError):  # It still says "unsaved".
                    await self._custody.record(State(self._token, self._is_saved, tuple(self._notes)))
            finally:
                self._custody.release()

    async def _snapshot(self) -> None:
        """If it fails, the variables stay unsaved, and the next kernel's first result says so."""
        kernel, limit = self._kernel, self._settings.snapshot_bytes
        if kernel is None or self._is_saved or not limit:
            return
        try:
            if "error" not in await kernel.request("save", limit=limit):
                with suppress(OSError):
                    await self._custody.keep_snapshot(kernel.scratch, limit)
                    self._is_saved = True
            kernel.scratch.truncate(0)
        except KernelLost:
            await self._drop_kernel()

    async def close(self) -> None:
        try:
            self.save_soon()
            if self._keeper:
                await self._keeper
        finally:
            await self._drop_kernel()


def _not_started(why: str) -> ToolError:
    return HandlerError("NOT_STARTED", f"The kernel did not start, so the cell did not run: {why}")
