"""Images for a model that may not take them. No server says in advance, and each refuses in its own way."""

from collections.abc import Callable

import attrs

from hostbus import Message, Model, ModelError, ModelRequest, Reply, ToolOutput

_LEFT_OUT = "[The images of this result were left out, because the model did not take them.]"


class ImageFallback:
    """Asks again without images when a request that has some fails. If that works, they are not sent again."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._refused: set[int] = set()  # Hashes, so that a long-lived host keeps no image alive.

    async def reply(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        shown = {hash(each.images) for each in request.messages if isinstance(each, ToolOutput) and each.images}
        try:
            return await self._model.reply(_without(shown & self._refused, request), on_text)
        except ModelError:
            if shown <= self._refused:
                raise
        reply = await self._model.reply(_without(shown, request), on_text)
        self._refused |= shown
        return reply


def _without(unwanted: set[int], request: ModelRequest) -> ModelRequest:
    def stripped(message: Message) -> Message:
        if isinstance(message, ToolOutput) and hash(message.images) in unwanted:
            return attrs.evolve(message, text=f"{message.text}\n{_LEFT_OUT}", images=())
        return message

    return attrs.evolve(request, messages=tuple(map(stripped, request.messages))) if unwanted else request
