"""Signed reasoning holds only after the history that it was made for. A summary or a new tool changes that history."""

from collections.abc import Callable

import attrs

from hostbus import Model, ModelRequest, Reply

from .faults import StaleReasoning

# On a reply that was made without the reasoning before it. It is stored, so later requests agree after a restart too.
_AFRESH = "afresh"


class ReasoningFallback:
    """Asks again without the reasoning so far when a server refuses its signature. It is then not sent again."""

    def __init__(self, model: Model) -> None:
        self._model = model

    async def reply(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        marks = (at for at, each in enumerate(request.messages) if isinstance(each, Reply) and _AFRESH in each.native)
        try:
            return await self._model.reply(_reasoning_from(max(marks, default=0), request), on_text)
        except StaleReasoning:
            reply = await self._model.reply(_reasoning_from(len(request.messages), request), on_text)
            return attrs.evolve(reply, native={**reply.native, _AFRESH: True})


def _reasoning_from(start: int, request: ModelRequest) -> ModelRequest:
    bare = [attrs.evolve(each, native={}) if isinstance(each, Reply) else each for each in request.messages[:start]]
    return attrs.evolve(request, messages=(*bare, *request.messages[start:])) if start else request
