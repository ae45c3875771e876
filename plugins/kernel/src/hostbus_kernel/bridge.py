"""The host's end of a kernel's link: it makes a cell's tool calls and takes its images. It trusts nothing it reads."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from hostbus import JsonText, Result
from hostbus.strict_json import dumps

from .cells import Cell

# A call counts as its size, and as no less than the second figure. Beyond the first, further calls wait in the kernel.
_BYTES_IN_FLIGHT, _BYTES_OF_A_CALL = 64 << 20, 64 << 10
_NO_CELL = Result.failure("CANCELLED", "A tool call cannot outlast its cell. Await it in the cell that starts it.")


class Bridge:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.cell: Cell | None = None
        self._reader, self._writer = reader, writer
        self._calls: dict[int, asyncio.Task[Result]] = {}
        self._load = 0
        self._eased = asyncio.Event()

    async def serve(self, on_fault: Callable[[], object]) -> None:
        try:
            while (line := await self._reader.readline()).endswith(b"\n"):
                self._take(json.loads(line), max(len(line), _BYTES_OF_A_CALL))
                await self._writer.drain()
                while self._load > _BYTES_IN_FLIGHT:
                    self._eased.clear()
                    await self._eased.wait()
        except ValueError, RecursionError:
            on_fault()
        except ConnectionError:
            pass

    def _take(self, message: object, weight: int) -> None:
        match message:
            case {"id": int(number), "tool": str(tool), "arguments": str(text)} if number not in self._calls:
                if self.cell is None:
                    return self._answer(number, _NO_CELL.to_json())
                self._load += weight
                self._calls[number] = asyncio.create_task(self.cell.ctx.call(tool, JsonText(text)))
                self._calls[number].add_done_callback(partial(self._finish, number, weight))
            case {"id": int(number), "cancel": True}:
                if call := self._calls.get(number):
                    call.cancel()
            case {"id": int(number), "image": str(data)}:
                self._answer(number, self.cell.add_image(data) if self.cell else "no cell was running")
            case _:
                raise ValueError
        return None

    def _finish(self, number: int, weight: int, call: asyncio.Task[Result]) -> None:
        del self._calls[number]
        self._load -= weight
        self._eased.set()
        result = _NO_CELL if call.cancelled() else Result.failure("TOOL_FAILED", "It failed with an internal error.")
        try:
            result = result if call.cancelled() else call.result()
        finally:
            self._answer(number, result.to_json())

    def _answer(self, number: int, answer: object) -> None:
        if not self._writer.is_closing():
            self._writer.write(f"{dumps([number, answer])}\n".encode())

    async def end_cell(self) -> int:
        """Cancel the calls that the cell left running, and return how many there were."""
        self.cell, calls = None, list(self._calls.values())
        for call in calls:
            call.cancel()
        if calls:
            with suppress(asyncio.CancelledError):  # The cell has ended, and its result stands.
                await asyncio.wait(calls)
        return len(calls)

    def close(self) -> None:
        self._writer.transport.abort()
