"""Choosing one of a node's workers."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from hostbus import ToolError

from .connection import Unreachable
from .link import Link
from .messages import Status, node_of

_FRESH_SECONDS = 2  # A burst of requests shares one look at the pool.
_LOOK_SECONDS = 8
_STRAGGLER_SECONDS = 1.5
_ABSENTEE_SECONDS = 0.2  # Once one has been missed: Temporal goes on listing a dead worker for minutes.
_PAUSE_SECONDS = 0.25


class Pool:
    def __init__(self, link: Link, node: str) -> None:
        self._link = link
        self._node = node
        self._members: list[Status] = []
        self._stale_at = 0.0
        self._stragglers = _STRAGGLER_SECONDS
        self._ours: Counter[str] = Counter()
        self._others: dict[str, int] = {}
        self._looking = asyncio.Lock()
        self._outage: Unreachable | TimeoutError | None = None

    async def choose(self, handler: str, seconds: float) -> Status:
        """The least busy worker that has *handler*. Say that you use it, with `using`, before you await anything."""
        try:
            async with asyncio.timeout(seconds), self._looking:
                while not self._members or time.monotonic() > self._stale_at:
                    await self._look()
        except TimeoutError:
            if self._outage:
                raise ToolError(
                    "TEMPORAL_UNAVAILABLE", f"Nothing started. {self._link.explain(self._outage)}"
                ) from None
            raise ToolError(
                "NODE_UNAVAILABLE",
                f"No worker of the node {self._node} answered within {seconds:g} s, so nothing started. "
                f"`hostbus nodes` shows who is online, and `hostbus worker --node {self._node}` starts one.",
            ) from None
        if able := [member for member in self._members if handler in member["handlers"]]:
            return min(able, key=lambda member: (self._load(member), random.random()))
        message = f"The node {self._node} has no handler {handler!r}, so nothing started. Add it to its preset."
        raise ToolError("UNKNOWN_HANDLER", message)

    @contextmanager
    def using(self, worker: str) -> Iterator[None]:
        self._ours[worker] += 1
        try:
            yield
        finally:
            self._ours[worker] -= 1

    def forget(self) -> None:
        self._members = []

    def _load(self, member: Status) -> float:
        return (self._others[member["worker"]] + self._ours[member["worker"]]) / member["concurrency"]

    async def _look(self) -> None:
        self._members, self._outage = [], self._outage or TimeoutError()
        try:
            workers = [worker for worker in await self._link.workers() if node_of(worker) == self._node]
            self._outage = None
            self._members = await self._link.statuses(workers, limit=_LOOK_SECONDS, stragglers=self._stragglers)
            self._stragglers = _ABSENTEE_SECONDS if len(self._members) < len(workers) else _STRAGGLER_SECONDS
        except Unreachable as error:
            self._outage = error
        self._others = {each["worker"]: max(0, each["requests"] - self._ours[each["worker"]]) for each in self._members}
        self._stale_at = time.monotonic() + _FRESH_SECONDS
        if not self._members:
            await asyncio.sleep(_PAUSE_SECONDS)
