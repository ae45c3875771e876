"""The agent loop: ask the model, run what it asks for, and repeat until it answers."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress

from hostbus import (
    Answer,
    Call,
    HostbusError,
    Image,
    JsonText,
    Model,
    ModelChoice,
    ModelError,
    ModelFinished,
    ModelRequest,
    Result,
    Session,
    StoreError,
    TextArrived,
    Tool,
    ToolOffer,
    ToolOutput,
    TurnFinished,
    TurnStarted,
    Usage,
    excerpt,
    iso_time,
)

from .allowance import Allowance, usage_of
from .conversation import Conversation, Wanted, as_object, wire_name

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
        self._tools = _by_wire_name(list(self._host.tools))
        self._offers: list[ToolOffer] = []

    async def run(self, prompt: str | None) -> Answer:
        emit, stopped_by = self._host.observers.emit, None
        emit(TurnStarted(self._session))
        try:
            await self._answer_calls(recovering=True)
            for name, tool in self._tools.items():
                if await self._host.hooks["hostbus_offer"].first(session=self._session, tool=tool) is not False:
                    self._offers.append(ToolOffer(name, tool.description, tool.parameters.schema))
            if prompt is not None:
                await self._add_prompt(prompt)
            while True:
                await self._allowance.admit(is_step=True)
                self._conversation.add_notices()
                await self._ask_model()
                if answer := self._conversation.answer:
                    return Answer(answer.text, self._allowance.usage, answer.stop == "length")
                await self._answer_calls()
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

    async def _answer_calls(self, recovering: bool = False) -> None:
        """Run the last reply's calls, and add their results in the model's order."""
        wanted = list(self._conversation.unanswered)
        results: dict[str, Result] = {}
        try:
            if recovering:
                await self._session.recover()
                results = {each.call_id: found for each in wanted if (found := self._session.log.result(each.call_id))}
            for group in self._safe_together([each for each in wanted if each.call_id not in results]):
                results |= await self._run_together(group)
        except asyncio.CancelledError:
            with suppress(StoreError):
                await _cancel(self._session, wanted)
            raise
        can_read_on = self._host.tools.get("job_output") is not None
        for each in wanted:
            result = results[each.call_id]
            text, images = excerpt(result, each.call_id, can_read_on), await self._images(each, result)
            self._conversation.add_output(ToolOutput(each.label, text, result.ok, images))

    async def _images(self, wanted: Wanted, result: Result) -> tuple[Image, ...]:
        if result.ok and (chain := self._host.hooks["hostbus_images"]) and (tool := self._tools.get(wanted.name)):
            return tuple(await chain.first(session=self._session, tool=tool.name, value=result.value) or ())
        return ()

    def _safe_together(self, wanted: list[Wanted]) -> Iterator[list[Wanted]]:
        group: list[Wanted] = []
        for each in wanted:
            if (tool := self._tools.get(each.name)) and tool.exclusive:
                yield from filter(None, (group, [each]))
                group = []
            else:
                group.append(each)
        if group:
            yield group

    async def _run_together(self, group: list[Wanted]) -> dict[str, Result]:
        """Every call gets to its end even if another must stop the turn, since stopping is not cancelling."""
        if len(group) == 1:
            return {group[0].call_id: await self._call(group[0])}
        results = {}
        for each, outcome in zip(
            group, await asyncio.gather(*map(self._call, group), return_exceptions=True), strict=True
        ):
            if isinstance(outcome, BaseException):
                raise outcome
            results[each.call_id] = outcome
        return results

    async def _call(self, wanted: Wanted) -> Result:
        return await self._host.pipeline.call(
            self._session, _real_name(self._tools, wanted), JsonText(wanted.arguments), model_call_id=wanted.call_id
        )


async def cancel_unstarted(session: Session) -> None:
    """Cancel the calls that the model has asked for and that have not started, such as one awaiting approval."""
    await _cancel(session, Conversation(session).unanswered)


async def _cancel(session: Session, wanted: list[Wanted]) -> None:
    """Or `resume` would run what the user has just stopped."""
    log, tools = session.log, _by_wire_name(list(session.host.tools))
    calls = [
        Call(each.call_id, _real_name(tools, each), as_object(each.arguments) or frozendict(), session, from_model=True)
        for each in wanted
        if log.result(each.call_id) is None
    ]
    result = Result.failure("CANCELLED", "The call was cancelled before it started.")
    await asyncio.gather(*(log.close_call(call, result) for call in calls if log.call(call.id) is None))
    for call in calls:  # One that is logged has begun, and its work may be waiting for a person further down.
        await session.host.hooks["hostbus_withdraw"].all(session=session, call=call)


def _real_name(tools: dict[str, Tool], wanted: Wanted) -> str:
    return tool.name if (tool := tools.get(wanted.name)) else wanted.name


def _by_wire_name(tools: list[Tool]) -> dict[str, Tool]:
    """Providers refuse names such as `host.read`. A name that they accept is never given to another tool."""
    taken = {tool.name for tool in tools if wire_name(tool.name) == tool.name}
    named = {}
    for tool in tools:
        name, count = wire_name(tool.name), 1
        while name != tool.name and name in taken:
            count += 1
            name = f"{wire_name(tool.name)[:58]}_{count}"
        taken.add(name)
        named[name] = tool
    return named
