"""A worker's answers. Each request goes through the worker's own host, under the caller's id as its key."""

import asyncio
import socket
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hostbus import Host, Result, Session, ToolError
from hostbus.strict_json import dumps, loads
from hostbus_bus import Bus

from .messages import FOLLOW_SECONDS, SESSION_PREFIX, Address, Ending, Manifest, Sighting, Status, Wanted, node_of
from .shelf import MAX_FILES, Shelf

_GLANCE_SECONDS = 0.1
_FOR_EVER = 1e9  # A call with `wait` leaves its work running if it is cancelled.
_NEVER_STARTED: Ending = {"state": "cancelled", "code": "CANCELLED", "message": "It was cancelled before it started."}


class Desk:
    """*hosts* has one for each root, all on the same store."""

    def __init__(self, name: str, hosts: Mapping[Path, Host]) -> None:
        self._name = name
        self._hosts = hosts
        self._first = next(iter(hosts.values()))
        self._calls: dict[tuple[str, str], asyncio.Task[Ending]] = {}
        self._cleared: deque[object] = deque(maxlen=MAX_FILES)

    async def status(self) -> Status:
        bus = Bus.of(self._first)
        return {
            "node": node_of(self._name),
            "worker": self._name,
            "machine": socket.gethostname(),
            "preset": self._first.preset.name,
            "roots": [str(root) for root in self._hosts],
            "handlers": sorted(name for name in bus.handlers if self._first.tools.get(name)),
            "requests": len(self._calls),
            "concurrency": bus.settings.concurrency * len(self._hosts),
        }

    async def run(
        self, address: Address, handler: str, input: Mapping[str, Any], seen: Sighting, cancel: bool
    ) -> Ending | Sighting:
        """Start, join, recover or replay a request. Answer when it ends, or differs from what the caller has *seen*."""
        session, key = await self._session(address), address["key"]
        if cancel:
            await self._cancel(session, key)
        deadline = time.monotonic() + FOLLOW_SECONDS
        call = self._calls.get((session.id, key)) or self._start(session, address, handler, input)
        while not (await asyncio.wait([call], timeout=_GLANCE_SECONDS))[0]:
            now = seen
            if record := await Bus.of(session.host).find(session, key):
                text = record.progress_text or ""
                now = {"percent": record.progress, "text": text, "background": bool(record.background)}
            if now != seen or time.monotonic() > deadline:
                return now
        return seen if call.cancelled() else call.result()

    async def output(self, address: Address, offset: int) -> dict[str, Any]:
        result = await (await self._session(address)).call("job_output", {"job_id": address["key"], "offset": offset})
        if result.error and result.error.code != "NOT_FOUND":  # It may still be on its way here.
            raise ToolError(result.error.code, result.error.message)
        page = result.value or {}
        return {
            "text": page.get("output", ""),
            "next_offset": page.get("next_offset", offset),
            "more": page.get("more", False),
        }

    async def manifest(self, address: Address, wanted: Wanted) -> Manifest:
        shelf, started = await self._shelf(address)
        return await shelf.manifest(wanted, started)

    async def chunk(self, address: Address, path: str, offset: int) -> bytes:
        shelf, _ = await self._shelf(address)
        return await shelf.chunk(path, offset)

    async def close(self) -> None:
        calls = list(self._calls.values())
        for call in calls:
            call.cancel()
        await asyncio.gather(*calls, return_exceptions=True)

    async def _session(self, address: Address) -> Session:
        if not address["session"].startswith(SESSION_PREFIX):  # The worker's user has jobs and approvals of their own.
            raise ToolError("DENIED", f"{address['session']!r} is not a caller's session.")
        return await (self._host_for(address["root"]) or self._first).session(address["session"])

    def _host_for(self, root: str | None) -> Host | None:
        return self._first if root is None else self._hosts.get((self._first.workspace / root).resolve())

    def _check_root(self, session: Session, root: str | None) -> None:
        """A folder inside a root will not do: the sandbox's and the policy's paths are relative to the workspace."""
        if not self._host_for(root) or session.workspace.resolve() not in self._hosts:
            roots = ", ".join(map(str, self._hosts))
            raise ToolError("DENIED", f"{root or session.workspace} is not one of this worker's roots: {roots}.")

    async def _shelf(self, address: Address) -> tuple[Shelf, float]:
        """With the request's start. Files go only to a caller whose request this worker's policy let run."""
        session = await self._session(address)
        self._check_root(session, address["root"])
        record = await Bus.of(session.host).find(session, address["key"])
        if record is None or record.state != "succeeded":
            raise ToolError("NOT_FOUND", "This worker has no such request that has succeeded.")
        if record.workspace != str(session.workspace):
            raise ToolError("DENIED", f"The worker's roots have changed since it did the work, in {record.workspace}.")
        return Shelf(session, address["key"], self._cleared), record.started or record.created

    def _start(self, session: Session, address: Address, handler: str, input: object) -> asyncio.Task[Ending]:
        place = (session.id, address["key"])
        call = self._calls[place] = asyncio.create_task(self._see_through(session, address, handler, input))
        call.add_done_callback(lambda _: self._calls.pop(place))
        return call

    async def _see_through(self, session: Session, address: Address, handler: str, input: object) -> Ending:
        key, bus = address["key"], Bus.of(session.host)
        if (refusal := _refusal(session, key)) and not await bus.find(session, key):
            return refusal
        try:
            self._check_root(session, address["root"])
            bus.offered(handler)  # Handlers only: the preset's plain tools are not served.
            while (result := await session.call(handler, input, key=key, wait=_FOR_EVER)).job_id:
                if not (result := await session.call("job_wait", {"job_id": key})).ok:
                    break
        except ToolError as error:
            result = Result.failure(error.code, error.message)
        if result.error is None:
            return {"state": "succeeded", "value": result.value}
        if bus.closed:
            raise asyncio.CancelledError  # The caller asks again, and this worker's next life answers.
        ending: Ending = {"state": "failed", "code": result.error.code, "message": result.error.message}
        if (record := await bus.find(session, key)) is None:
            await _refuse_for_good(session, key, ending)
        elif record.state != "failed":
            ending["state"] = "cancelled" if record.state == "cancelled" else "unknown"
        return ending

    async def _cancel(self, session: Session, key: str) -> None:
        bus = Bus.of(session.host)
        if await bus.find(session, key) is None:
            await _refuse_for_good(session, key, _NEVER_STARTED)
            if call := self._calls.get((session.id, key)):  # It waits for a policy or a person.
                call.cancel()
                await asyncio.wait([call])
        if record := await bus.find(session, key):
            await bus.cancel(session, record)


def _refusal(session: Session, key: str) -> Ending | None:
    rows = session.host.store.read("SELECT * FROM remote_refusals WHERE session = ? AND key = ?", session.number, key)
    return loads(rows[0]["ending"]) if rows else None


async def _refuse_for_good(session: Session, key: str, ending: Ending) -> None:
    """The caller will hear that it never started, so a copy of the request that is still on its way must not start."""
    row = (session.number, key, dumps(ending))
    await session.host.store.write(lambda db: db.execute("INSERT OR IGNORE INTO remote_refusals VALUES (?, ?, ?)", row))
