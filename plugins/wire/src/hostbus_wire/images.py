"""Images for a model that may not take them. No server says in advance, and each refuses in its own way."""

from collections.abc import Callable, Iterable
from itertools import takewhile

import attrs

from hostbus import Message, Model, ModelError, ModelRequest, Reply, ToolOutput

from .faults import Outage

_LEFT_OUT = "[The images of this result were left out, because the model did not take them.]"


class ImageFallback:
    """Asks again with fewer images when a request that has some is refused. Those left out are not sent again."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._refused: set[int] = set()  # Hashes, so that a long-lived host keeps no image alive.

    async def reply(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        shown = _images_in(request.messages)
        newest = _images_in(takewhile(lambda each: not isinstance(each, Reply), reversed(request.messages)))
        # Limits on their number and total size are met by a long history, and then the old ones should go.
        choices = (frozenset[int](), shown - newest, newest, shown)
        *tries, last = dict.fromkeys(choice | (shown & self._refused) for choice in choices)
        for unwanted in tries:
            try:
                return await self._ask_without(unwanted, request, on_text)
            except Outage:
                raise
            except ModelError:
                pass
        return await self._ask_without(last, request, on_text)

    async def _ask_without(
        self, unwanted: frozenset[int], request: ModelRequest, on_text: Callable[[str], None]
    ) -> Reply:
        reply = await self._model.reply(_without(unwanted, request), on_text)
        self._refused |= unwanted
        return reply


def _images_in(messages: Iterable[Message]) -> frozenset[int]:
    return frozenset(hash(each.images) for each in messages if isinstance(each, ToolOutput) and each.images)


def _without(unwanted: frozenset[int], request: ModelRequest) -> ModelRequest:
    def stripped(message: Message) -> Message:
        if isinstance(message, ToolOutput) and hash(message.images) in unwanted:
            return attrs.evolve(message, text=f"{message.text}\n{_LEFT_OUT}", images=())
        return message

    return attrs.evolve(request, messages=tuple(map(stripped, request.messages))) if unwanted else request
