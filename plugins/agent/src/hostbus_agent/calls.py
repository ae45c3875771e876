"""The model's side of the tools: offering them, and running and cancelling the calls of a reply."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from hostbus import Call, Image, JsonText, Result, Session, StoreError, Tool, ToolOffer, ToolOutput, excerpt

from .conversation import Conversation, Wanted, as_object, wire_name


class Calls:
    def __init__(self, session: Session, conversation: Conversation) -> None:
        self._session = session
        self._host = session.host
        self._conversation = conversation
        self._tools = _by_wire_name(list(self._host.tools))

    async def offers(self) -> list[ToolOffer]:
        chain = self._host.hooks["hostbus_offer"]
        return [
            ToolOffer(name, tool.description, tool.parameters.schema)
            for name, tool in self._tools.items()
            if await chain.first(session=self._session, tool=tool) is not False
        ]

    async def answer(self, *, recovering: bool = False) -> None:
        """Run the last reply's calls, and add their results in the model's order.

        With *recovering*, as at the start of a turn, whatever a crash left open is taken up first.
        """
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
