"""Asking on the process's own terminal."""

import asyncio
import os
import sys
from contextlib import suppress
from weakref import WeakKeyDictionary
lazy import termios

lazy from hostbus_terminal import say, undisturbed

from .questions import Answer, Question, read_answer

# Not on the plugin, since every host in a process has the same terminal.
_turns: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()


def has_terminal() -> bool:
    if os.name != "posix" or not all(
        stream and not stream.closed and stream.isatty() for stream in (sys.stdin, sys.stderr)
    ):
        return False
    with suppress(OSError):  # Job control applies only to the controlling terminal.
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()  # Reading would stop a job in the background.
    return True


async def ask_on_terminal(question: Question) -> Answer | None:
    """`None` if the input ends or the terminal goes away."""
    async with _turns.setdefault(asyncio.get_running_loop(), asyncio.Lock()), undisturbed(question.call.session.host):
        with suppress(OSError, termios.error):
            say(question.text, err=True)
            while (typed := await _read_line(question.prompt)) is not None:
                if answer := read_answer(typed):
                    return answer
    return None


async def _read_line(prompt: str) -> str | None:
    loop, keyboard, ready = asyncio.get_running_loop(), sys.stdin.fileno(), asyncio.Event()
    termios.tcflush(keyboard, termios.TCIFLUSH)  # What was typed before the question is no answer to it.
    say(prompt, err=True, end="")
    loop.add_reader(keyboard, ready.set)
    line = b""
    try:
        await ready.wait()
        line = os.read(keyboard, 4096)
    finally:
        loop.remove_reader(keyboard)
        if not line.endswith(b"\n"):
            with suppress(OSError):
                say("", err=True)
    return line.decode(errors="replace") if line.endswith(b"\n") else None
