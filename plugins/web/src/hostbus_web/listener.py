"""The plugin that the console adds to each of its hosts, and what it learns there that the store does not hold."""

import asyncio
import time

import attrs

from hostbus import ModelFinished, TextArrived, TurnFinished, hookimpl, new_id
from hostbus_approvals import Answer, Question

from .changes import Changes


@attrs.frozen
class Asked:
    question: Question
    answer: asyncio.Future[Answer]
    at: float = attrs.Factory(time.time)


class Listener:
    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self.questions: dict[str, Asked] = {}
        self.arriving: dict[str, list[str]] = {}  # By session: the reply that its model is still writing.

    @hookimpl(optionalhook=True)
    async def hostbus_ask_person(self, question: Question) -> Answer:
        name, asked = new_id(), Asked(question, asyncio.get_running_loop().create_future())
        self.questions[name] = asked
        self._changes.announce()
        try:
            return await asked.answer
        finally:
            del self.questions[name]
            self._changes.announce()

    @hookimpl
    async def hostbus_observe(self, event: object) -> None:
        match event:
            case TextArrived(session, text):
                self.arriving.setdefault(session.id, []).append(text)
            case ModelFinished(session) | TurnFinished(session) if session.id in self.arriving:
                await session.host.store.flush()  # The stored reply takes its place, with no gap.
                self.arriving.pop(session.id, None)
            case _:
                return
        self._changes.announce()
