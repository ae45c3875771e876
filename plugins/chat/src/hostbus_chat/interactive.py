"""A chat on a terminal: turns run while the input field stays open."""

import asyncio
import shlex
import uuid
from collections.abc import Sequence
from contextlib import suppress
from sqlite3 import Connection

from hostbus import Answer, HostbusError, Session, hookimpl
from hostbus_approvals import Answer as Approval
from hostbus_approvals import Question
from hostbus_terminal import say, signals

from .history import StoredHistory
from .screen import Screen
from .transcript import Transcript
from .turns import take_turn

_TOPIC = "chat:"


class Chat:
    """It is also a plugin of the host that it drives."""

    _screen: Screen
    _session: Session

    def __init__(self, models: Sequence[str]) -> None:
        self.transcript = Transcript()
        self._models = models
        self._turn: asyncio.Task[Answer | HostbusError] | None = None
        self._has_prompt = asyncio.Event()

    @hookimpl(optionalhook=True)
    async def hostbus_ask_person(self, question: Question) -> Approval:
        return await self._screen.ask(question)

    @hookimpl(trylast=True)
    async def hostbus_prompt(self, session: Session) -> None:
        """The last thing before a turn logs its prompt. A line passed on sooner would stand before that prompt."""
        if session.number == self._session.number:
            self._has_prompt.set()

    async def run(self, session: Session) -> int:
        self._session = session
        self._screen = Screen(self.transcript, await StoredHistory.open(session), self._interrupt)
        signals().on_interrupt = self._interrupt
        tasks = [
            asyncio.create_task(each) for each in (self._read_keys(), self._converse(), self.transcript.keep_printing())
        ]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            signals().on_interrupt = None
            await self._leave(tasks)
        for task in done:
            task.result()
        return 0

    async def _read_keys(self) -> None:
        with suppress(EOFError):  # The terminal has gone.
            await self._screen.app.run_async(handle_sigint=False, set_exception_handler=False)

    def _interrupt(self) -> None:
        if self._turn and not self._turn.cancelling():
            self._turn.cancel()

    async def _converse(self) -> None:
        prompt = ""
        while not self._session.host.pipeline.closed:
            await self._take_turn(prompt or await self._screen.typed.get())
            prompt = await self._session.host.store.write(self._take_unread)

    async def _take_turn(self, prompt: str) -> None:
        self._has_prompt.clear()
        self._turn = turn = asyncio.create_task(take_turn(self._session, prompt, self._models))
        relay = asyncio.create_task(self._relay())
        self._screen.is_working = True
        try:
            await asyncio.wait([turn])
        finally:
            relay.cancel()
        self._screen.is_working = False
        self.transcript.end_reply()
        if turn.cancelled():
            self.transcript.add("Cancelled. The session goes on.")
        elif isinstance(outcome := turn.result(), HostbusError):
            self.transcript.add(f"{outcome.code}: {outcome.message}")
        elif outcome.text != self.transcript.last_text:
            self.transcript.add(outcome.text)
        if not self._has_prompt.is_set():
            self.transcript.add("The model did not get your last message. Up brings it back.")
        self.transcript.add("")

    async def _relay(self) -> None:
        """Give the model what is typed during its turn."""
        await self._has_prompt.wait()
        while True:
            notice = self._session.log.add_notice(f"{_TOPIC}{uuid.uuid7()}", await self._screen.typed.get())
            self._session.host.store.write_soon(notice)

    def _take_unread(self, db: Connection) -> str:
        sql = "DELETE FROM notices WHERE session = ? AND topic GLOB ? RETURNING topic, text"
        rows = db.execute(sql, (self._session.number, f"{_TOPIC}*")).fetchall()
        return "\n\n".join(text for _, text in sorted(map(tuple, rows)))

    async def _leave(self, tasks: list[asyncio.Task[None]]) -> None:
        """Leaving is not cancelling, so the host closes first, and lets go of the work that can be reattached."""
        turn = self._turn if self._turn and not self._turn.done() else None
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        if turn:
            await self._session.host.close()
            turn.cancel()
            await asyncio.gather(turn, return_exceptions=True)
        self.transcript.end_reply()
        name = shlex.quote(self._session.id)
        with suppress(OSError):
            await self.transcript.print_news()
            if turn:
                say(f"The turn is not finished. To finish it: hostbus resume {name}", err=True)
            say(f"To talk on: hostbus chat --session {name}", err=True)
