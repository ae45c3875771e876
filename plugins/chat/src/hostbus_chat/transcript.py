"""What is shown above the input: finished lines scroll away, and the rest is redrawn in place."""

import asyncio
import time

import attrs
from prompt_toolkit.application import get_app, in_terminal

from hostbus import CallFinished, CallStarted, ModelFinished, Progress, TextArrived
from hostbus_terminal import Display, printable, say

_BAR_WIDTH = 20


@attrs.define
class _Job:
    tool: str
    progress: Progress | None = None
    started: float = attrs.Factory(time.monotonic)

    def __str__(self) -> str:
        minutes, seconds = divmod(int(time.monotonic() - self.started), 60)
        clock = f"{self.tool} {minutes}:{seconds:02}"
        if self.progress is None:
            return clock
        percent, text = self.progress.percent, " ".join(printable(self.progress.text).split())
        return f"{clock} {'━' * round(percent * _BAR_WIDTH / 100):·<{_BAR_WIDTH}} {percent:3.0f}% {text}"


class Transcript(Display):
    """A display that shares the screen with an input field, and so has to print through it."""

    def __init__(self) -> None:
        super().__init__(calls=True)
        self.open_line = ""  # The end of a reply that is still arriving.
        self.last_text = ""
        self._arrived: list[str] = []
        self._jobs: dict[str, _Job] = {}
        self._unprinted: list[object] = []
        self._has_news = asyncio.Event()

    async def hear(self, event: object) -> None:
        match event:
            case TextArrived(text=text):
                self._arrived.append(text)
                lines, newline, self.open_line = (self.open_line + text).rpartition("\n")
                if newline:
                    self.add(lines.removesuffix("\r"))
            case Progress():
                self._jobs.setdefault(event.call.id, _Job(event.call.tool)).progress = event
            case CallStarted():
                self._jobs[event.call.id] = _Job(event.call.tool)
                self.add(event)
            case ModelFinished():
                self.last_text = "".join(self._arrived)
                self.end_reply()
                self.add(event)
            case CallFinished():
                self._jobs.pop(event.call.id, None)
                self.add(event)
            case _:
                self.add(event)
        get_app().invalidate()

    def add(self, item: object) -> None:
        """Print text, or what a plain display makes of an event."""
        self._unprinted.append(item)
        self._has_news.set()

    def end_reply(self) -> None:
        if self.open_line:
            self.add(self.open_line)
        self.open_line, self._arrived = "", []
        self._jobs.clear()  # No event marks the end of a background job. One that still runs reports again.

    def bars(self) -> str:
        return "\n".join(map(str, self._jobs.values()))

    async def keep_printing(self) -> None:
        while await self._has_news.wait():
            await self.print_news()

    async def print_news(self) -> None:
        await asyncio.shield(self._print())  # An `in_terminal` that is cancelled as it waits blocks every later one.

    async def _print(self) -> None:
        async with in_terminal():
            self._has_news.clear()
            items, self._unprinted = self._unprinted, []
            for item in items:
                if isinstance(item, str):
                    say(item)
                else:
                    await super().hear(item)
