"""The agent loop: ask the model, run what it asks for, and repeat until it answers."""

import time

from hostbus import (
    Answer,
    HostbusError,
    Model,
    ModelChoice,
    ModelError,
    ModelFinished,
    ModelRequest,
    Session,
    TextArrived,
    ToolOffer,
    TurnFinished,
    TurnStarted,
    Usage,
    iso_time,
)

from .allowance import Allowance, usage_of
from .calls import Calls
from .conversation import Conversation

_OVERFLOW_TRIES = 2


async def take_turn(session: Session, prompt: str | None, choice: ModelChoice, allowance: Allowance) -> Answer:
    """Finish whatever the session left open, then answer *prompt* or, without one, the last prompt."""
    conversation = Conversation(session)
    if prompt is None and (conversation.answer or not conversation.messages):
        await session.recover()
        if reply := conversation.answer:
            return Answer(reply.text, Usage(), reply.stop == "length", iso_time(conversation.last_time))
        return Answer("")
    return await _Turn(session, conversation, await session.models(choice), allowance).run(prompt)


class _Turn:
    def __init__(
        self, session: Session, conversation: Conversation, models: list[tuple[str, Model]], allowance: Allowance
    ) -> None:
        self._session = session
        self._host = session.host
        self._conversation = conversation
        self._models = models
        self._allowance = allowance
        self._compactors = self._host.hooks["hostbus_compact"]
        self._calls = Calls(session, conversation)
        self._offers: list[ToolOffer] = []

    async def run(self, prompt: str | None) -> Answer:
        emit, stopped_by = self._host.observers.emit, None
        emit(TurnStarted(self._session))
        try:
            await self._calls.answer(recovering=True)
            self._offers = await self._calls.offers()
            if prompt is not None:
                await self._add_prompt(prompt)
            while True:
                await self._allowance.admit(is_step=True)
                self._conversation.add_notices()
                await self._ask_model()
                if answer := self._conversation.answer:
                    return Answer(answer.text, self._allowance.usage, answer.stop == "length")
                await self._calls.answer()
        except BaseException as error:
            stopped_by = error.code if isinstance(error, HostbusError) else type(error).__name__
            raise
        finally:
            emit(TurnFinished(self._session, self._allowance.usage, stopped_by))

    async def _add_prompt(self, prompt: str) -> None:
        parts = await self._host.hooks["hostbus_prompt"].all(session=self._session)
        self._conversation.set_system("\n\n".join(filter(None, [self._host.preset.settings.prompt, *reversed(parts)])))
        self._conversation.add_notices()
        self._conversation.add_prompt(prompt)
        await self._host.store.flush()

    async def _ask_model(self) -> None:
        """Ask the first model that works. One that fails is not tried again in this turn."""
        emit, overflows = self._host.observers.emit, 0
        while True:
            self._host.pipeline.refuse_if_closed()
            (name, model), started = self._models[0], time.time()
            try:
                await self._compact(model, overflowed=overflows > 0)
                reply = await model.reply(self._request(), lambda text: emit(TextArrived(self._session, text)))
            except ModelError as error:
                emit(ModelFinished(self._session, name, started, None, error.code))
                if error.code == "CONTEXT_FULL" and self._compactors and overflows < _OVERFLOW_TRIES:
                    overflows += 1
                elif len(self._models) > 1:
                    overflows, self._models = 0, self._models[1:]
                else:
                    raise
            else:
                self._allowance.spend(usage_of(reply))
                self._conversation.add_reply(reply, name)
                emit(ModelFinished(self._session, name, started, reply))
                return

    def _request(self) -> ModelRequest:
        return ModelRequest(self._conversation.system, tuple(self._conversation.messages), self._offers)

    async def _compact(self, model: Model, *, overflowed: bool) -> None:
        if self._compactors and (
            summary := await self._compactors.first(
                session=self._session, request=self._request(), model=model, overflowed=overflowed
            )
        ):
            self._allowance.spend(summary.usage)
            self._conversation.add_summary(summary)
