"""The kernel's end of a socket to the host, for what Jupyter's shell channel cannot carry while a cell runs."""

from __future__ import annotations

import asyncio
import itertools
import json
import os
import signal
import socket
import threading
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from .limits import MAX_MESSAGE_BYTES


class Link:
    """Lines of JSON. Threads of its own move them, so an interrupt never cuts one, and any event loop can call."""

    def __init__(self, fd: int) -> None:
        self._socket = socket.socket(fileno=fd)
        self._outbox: SimpleQueue[bytes] = SimpleQueue()
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        for work in (self._read, self._write):
            threading.Thread(target=work, name="hostbus", daemon=True).start()

    def ask(self, message: dict[str, Any]) -> tuple[int, Future[Any]]:
        number, answer = next(self._numbers), Future[Any]()
        answer.set_running_or_notify_cancel()
        line = _line({"id": number, **message})
        if len(line) > MAX_MESSAGE_BYTES:
            raise ValueError(f"{len(line)} bytes are too many for one call. Send less in each.")
        self._waiting[number] = answer
        self._outbox.put(line)
        return number, answer

    async def call(self, tool: str, arguments: str) -> Any:
        number, answer = self.ask({"tool": tool, "arguments": arguments})
        try:
            return await asyncio.wrap_future(answer)
        except asyncio.CancelledError:
            self._outbox.put(_line({"id": number, "cancel": True}))
            raise

    def _write(self) -> None:
        with suppress(OSError):
            while True:
                self._socket.sendall(self._outbox.get())

    def _read(self) -> None:
        try:
            for line in self._socket.makefile("rb"):
                number, answer = json.loads(line)
                self._waiting.pop(number).set_result(answer)
        finally:  # The host has gone.
            os.killpg(0, signal.SIGKILL)


def _line(message: dict[str, Any]) -> bytes:
    return json.dumps(message).encode() + b"\n"
