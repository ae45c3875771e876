"""Firing schedules. A firing is a keyed call in the session that asked, so the bus starts it at most once."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from sqlite3 import Connection, Row

from hostbus import (
    Failure,
    Host,
    HostbusError,
    Result,
    Session,
    Store,
    StoreError,
    describe,
    hookimpl,
    open_host,
)
from hostbus.strict_json import loads
from hostbus_approvals import waiting
from hostbus_workflows import state_of

from . import records
from .reports import report_of

logger = logging.getLogger("hostbus")
CONCURRENCY = 32
_POLL_SECONDS = 1
_RETRY_SECONDS = 60  # For a firing that waits for something else than approval, such as a busy session.


class _NobodyAtTheTerminal:
    """A question is stored for `hostbus approve`, even if the scheduler has a terminal."""

    @hookimpl(optionalhook=True)
    async def hostbus_ask_person(self) -> None:
        return None


class Scheduler:
    """Use it with `async with`. Leaving is a shutdown: what can be recovered is left for the next scheduler."""

    def __init__(self, store: Store, on_change: Callable[[Row, str, str], object] = lambda *_: None) -> None:
        """*on_change* hears of a firing, its new state and its report."""
        self._store = store
        self._on_change = on_change
        self._room = asyncio.Semaphore(CONCURRENCY)
        self._tasks: set[asyncio.Task[None]] = set()
        self._waiting: dict[Row, tuple[str, float]] = {}  # The text that names any approvals, and when to try again.

    async def __aenter__(self) -> Scheduler:
        await records.migrate(self._store)
        await self._store.write(lambda db: records.enrol(db, self._store.owners.mine))
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def serve(self) -> None:
        while True:
            await self.tick(time.time())
            await asyncio.sleep(_POLL_SECONDS)  # Not until the next time: clocks jump, and machines sleep.

    async def fire_due(self) -> None:
        """Fire what is due now, and wait for it."""
        now = time.time()
        for _ in range(2):  # The second time for what was queued behind a firing that was cut off.
            await self.tick(now)
            await self.settled()

    async def tick(self, now: float) -> None:
        """Start what is due at *now*, what a dead scheduler left, and what has had its approvals answered."""
        store = self._store
        for task in [task for task in self._tasks if task.done()]:
            self._tasks.remove(task)
            task.result()  # A store that cannot be written ends the scheduler, so that another takes over.
        firings = await self._answered()
        if records.has_work(store, now):
            firings += await store.write(lambda db: records.claim(db, store.owners.mine, now))
        self._tasks.update(asyncio.create_task(self._fire(firing)) for firing in firings)

    async def settled(self) -> None:
        """Wait until each firing so far has ended, or needs approval."""
        if self._tasks:
            for task in (await asyncio.wait(self._tasks))[0]:
                task.result()

    async def _answered(self) -> list[Row]:
        unanswered = await waiting(self._store) if self._waiting else []
        firings = [
            firing
            for firing, (text, not_before) in self._waiting.items()
            if not_before <= time.monotonic() and not any(each.id in text for each in unanswered)
        ]
        for firing in firings:
            del self._waiting[firing]
        return firings

    async def _fire(self, firing: Row) -> None:
        async with self._room:
            if not records.is_active(self._store, firing):  # Paused or removed while it waited.
                return await self._store.write(lambda db: records.update_firing(db, firing, owner=None))
            await self._note(firing, "running", "")
            try:
                # A host of its own, so that the preset and its policy are those of this moment.
                home, extras = self._store.path and self._store.path.parent, [_NobodyAtTheTerminal()]
                async with open_host(
                    firing["preset"], home=home, workspace=firing["workspace"], plugins=extras
                ) as host:
                    state, result = await _leaving_if_cancelled(host, _call(host, firing))
            except StoreError as error:
                if error.code != "SESSION_DELETED":
                    raise
                return None
            except HostbusError as error:
                state, result = "failed", Result.failure(error.code, error.message)
            except Exception as error:
                logger.exception("The schedule %s could not be fired", firing["name"])
                state, result = "failed", Result.failure("FIRING_FAILED", describe(error))
        await self._note(firing, state, report_of(result, result.call_id), result.call_id)
        if state == "waiting" and result.error:
            delay = 0 if result.error.code == "APPROVAL_REQUIRED" else _RETRY_SECONDS
            self._waiting[firing] = result.error.message, time.monotonic() + delay
        return None

    async def _note(self, firing: Row, state: str, report: str, call_id: str | None = None) -> None:
        """The model is told in the same transaction, and so once."""
        finished = None if state in ("running", "waiting") else time.time()
        due = records.timing_of(firing).local(firing["due"])
        notice = f"[The schedule {firing['name']} ({firing['tool']}), due at {due}: {state}. Its result, as data:]"
        row = (f"schedule:{firing['number']}", f"{notice}\n{report}", firing["session"])

        def note(db: Connection) -> None:
            records.update_firing(db, firing, state=state, finished=finished, report=report, call_id=call_id)
            if finished:
                sql = "INSERT OR REPLACE INTO notices SELECT number, ?, ? FROM sessions WHERE number = ? AND NOT shared"
                db.execute(sql, row)

        await self._store.write(note)
        self._on_change(firing, state, report)


async def _leaving_if_cancelled[T](host: Host, work: Awaitable[T]) -> T:
    """A caller that is cancelled would cancel its request, unless the host has let go of it first."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await host.close()
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        raise


async def _call(host: Host, firing: Row) -> tuple[str, Result]:
    if "schedules" not in host.hooks.plugins:
        raise HostbusError("DENIED", f"The preset {host.preset.name} no longer switches the plugin `schedules` on.")
    rows = host.store.read("SELECT * FROM sessions WHERE number = ?", firing["session"])
    if not rows:
        raise HostbusError("SESSION_DELETED", "Its session is not in the preset's store.")
    session = Session(host, rows[0])
    session.workspace = Path(firing["workspace"])  # Where it was approved, although the session may have moved.
    result = await session.call(firing["tool"], loads(firing["arguments"]), key=firing["key"])
    if result.job_id:  # It went to the background, and has not ended until that job has.
        result = _outcome(await session.call("job_wait", {"job_id": result.job_id}))
    return await state_of(result, session, firing["key"]), result


def _outcome(waited: Result) -> Result:
    if waited.error:
        return waited
    job = waited.value
    error = None if job["state"] == "succeeded" else Failure(job.get("error", "CANCELLED"), job.get("message", ""))
    return Result(job.get("result"), error, call_id=waited.call_id)
