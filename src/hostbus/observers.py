"""How observers hear of events without being able to hold a host up."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from .threads import awaited_in_thread

logger = logging.getLogger("hostbus")
MAX_BACKLOG = 100_000
_DRAIN_SECONDS = 1


class Observer:
    """Feeds one callback from a queue of its own. One that falls `MAX_BACKLOG` behind misses the oldest events."""

    def __init__(self, observers: Observers, callback: Callable[[Any], Any], is_async: bool) -> None:
        self._observers = observers
        self._callback = callback
        self._is_async = is_async
        self._backlog: deque[object] = deque(maxlen=MAX_BACKLOG)
        self._feeder: asyncio.Task[None] | None = None

    def post(self, event: object) -> None:
        self._backlog.append(event)
        if self._feeder is None:
            self._feeder = asyncio.create_task(self._feed())

    async def _feed(self) -> None:
        try:
            while self._backlog:
                hear = partial(self._callback, self._backlog.popleft())
                try:
                    await (hear() if self._is_async else awaited_in_thread(hear))
                except Exception, SystemExit:
                    logger.exception("An observer raised")
                if not self._is_async:
                    await asyncio.sleep(0)  # Quick calls in a thread block the loop briefly, and a backlog adds up.
        finally:
            self._feeder = None

    async def caught_up(self) -> None:
        """Wait, for a second at most, until the events so far have been heard."""
        if self._feeder:
            await asyncio.wait([self._feeder], timeout=_DRAIN_SECONDS)

    async def detach(self) -> None:
        """Take no more events, and give the callback a second for those that it has."""
        if self in self._observers:
            self._observers.remove(self)
        await self.caught_up()
        self._backlog.clear()
        if self._feeder:
            self._feeder.cancel()

    async def __aenter__(self) -> Observer:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.detach()


class Observers(list[Observer]):
    """False when nobody listens, so that a caller can skip building an event."""

    def attach(self, callback: Callable[[Any], Any], is_async: bool) -> Observer:
        self.append(Observer(self, callback, is_async))
        return self[-1]

    def emit(self, event: object) -> None:
        for observer in self:
            observer.post(event)

    async def close(self) -> None:
        await asyncio.gather(*(observer.detach() for observer in list(self)))
