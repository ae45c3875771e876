"""Showing a host's events: live bars on a terminal, and plain lines elsewhere. Only a model's text goes to stdout."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import attrs
lazy from rich import progress as bars
lazy from rich.console import Console

from hostbus import Call, CallFinished, CallStarted, Host, ModelFinished, Progress, TextArrived

from .printing import printable, say

_LINE_SECONDS = 1
_LINE_PERCENT = 10


@attrs.frozen
class _Hold:
    held: bool


@asynccontextmanager
async def undisturbed(host: Host) -> AsyncIterator[None]:
    """Have the terminal to yourself, as a prompt must. What a display would have shown follows afterwards."""
    host.observers.emit(_Hold(True))
    try:
        await asyncio.gather(*(observer.caught_up() for observer in host.observers))
        yield
    finally:
        host.observers.emit(_Hold(False))


class Display:
    """Pass `hear` to `Host.observe`. With *stream*, replies go to stdout as they arrive."""

    def __init__(self, *, stream: bool = False, calls: bool = False) -> None:
        self.streams = stream
        self._calls = calls
        self._held: list[object] | None = None
        self._mid_line = False
        self._streamed = ""
        self.last_reply = ""
        self._live: bars.Progress | None = None
        self._shown: dict[str, Any] = {}  # By call id: a bar, or when the last line was printed and what it said.

    async def hear(self, event: object) -> None:
        match event:
            case _Hold(held=True):
                self.close()
                self._held = self._held or []
            case _Hold():
                held, self._held = self._held or [], None
                for each in held:
                    await self.hear(each)
            case _ if self._held is not None:
                self._held += [] if isinstance(event, Progress) else [event]
            case TextArrived(text=text) if self.streams and text:
                self.pause()
                say(text, end="")
                self._mid_line = not text.endswith("\n")
                self._streamed += text
            case ModelFinished(model=model, error=error):
                self._end_line()
                self.last_reply, self._streamed = self._streamed, ""
                if error:
                    self._note(f"{model} failed: {error}")
            case CallStarted(call=call) if self._calls and not call.parent:
                self._note(f"→ {call.tool} {call.entry.arguments[:100]}")
            case Progress():
                self._show_bar(event) if sys.stderr.isatty() else self._show_line(event)
            case CallFinished(call=call, result=result):
                self._finish(call)
                if self._calls and not call.parent:
                    outcome = f"{result.error.code}: {result.error.message[:200]}" if result.error else "ok"
                    self._note(f"← {call.tool} {outcome}{' (replayed)' * result.replayed}")

    def _end_line(self) -> None:
        if self._mid_line:
            say("")
            self._mid_line = False

    def _note(self, text: str) -> None:
        self._end_line()
        line = " ".join(text.split())
        if self._live:
            self._live.console.print(printable(line), markup=False, highlight=False, soft_wrap=True)
        else:
            say(line, err=True)

    def _show_line(self, event: Progress) -> None:
        when, percent = self._shown.get(event.call.id, (0.0, -_LINE_PERCENT))
        now = time.monotonic()
        if now - when >= _LINE_SECONDS or event.percent - percent >= _LINE_PERCENT or event.percent == 100 > percent:
            self._shown[event.call.id] = now, event.percent
            self._note(f"{event.call.tool}: {event.percent:.0f}% {event.text}")

    def _show_bar(self, event: Progress) -> None:
        self._end_line()
        if self._live is None:
            name, text = (
                bars.TextColumn(field, markup=False) for field in ("{task.description}", "{task.fields[text]}")
            )
            columns = (name, bars.BarColumn(), bars.TaskProgressColumn(), bars.TimeElapsedColumn(), text)
            self._live = bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._live.start()
        if event.call.id not in self._shown:
            self._shown[event.call.id] = self._live.add_task(event.call.tool, text="")
        self._live.update(
            self._shown[event.call.id], completed=event.percent, text=" ".join(printable(event.text).split())
        )

    def _finish(self, call: Call) -> None:
        bar = self._shown.pop(call.id, None)
        if self._live and bar is not None:
            self._live.remove_task(bar)
        if not self._shown:
            self.pause()

    def pause(self) -> None:
        """Take the bars off the screen. Each comes back with its next progress."""
        if self._live:
            self._live.stop()
            self._live = None
            self._shown.clear()

    def close(self) -> None:
        self.pause()
        self._end_line()
