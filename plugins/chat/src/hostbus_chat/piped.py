"""A chat with no terminal: each line is a prompt, and waits for the turn before it."""

import sys
from collections.abc import Sequence

from hostbus import HostbusError, Postponed, Session, in_thread
from hostbus_terminal import Display, say

from .turns import take_turn


async def answer_lines(session: Session, models: Sequence[str], display: Display) -> int:
    """The exit code is 1 if any turn failed. A turn that must wait for approval ends the chat."""
    # Not sys.stdin itself, nor closed by us: either would wait at exit for the thread that is reading.
    lines = open(sys.stdin.fileno(), encoding="utf-8-sig", errors="replace", closefd=False)  # noqa: SIM115
    failed = False
    while line := await in_thread(lines.readline):
        if not (prompt := line.strip()):
            continue
        outcome = await take_turn(session, prompt, models)
        if isinstance(outcome, Postponed):
            raise outcome
        if isinstance(outcome, HostbusError):
            failed = True
            say(f"{outcome.code}: {outcome.message}", err=True)
        elif outcome.text != display.last_reply:
            say(outcome.text)
    return int(failed)
