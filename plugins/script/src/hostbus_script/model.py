"""A model whose replies are written in advance."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs

from hostbus import Message, ModelError, ModelRequest, Reply, ToolUse

type Answer = Reply | str | Sequence[ToolUse]
type Step = Answer | Callable[[ModelRequest], Answer]


def use(tool: str, arguments: Mapping[str, Any] | str = frozendict()) -> ToolUse:
    """Ask for a call. The host labels it. A string is sent as it is, so that a test can send broken JSON."""
    return ToolUse("", tool, arguments if isinstance(arguments, str) else json.dumps(arguments))


class ScriptedModel:
    """Answer a history that holds n replies with step n, so that a script carries on after a restart.

    A step is a `Reply`, final text, a list of calls, or a function from the request to one of those.
    `requests` holds all that the model was sent.
    """

    def __init__(self, steps: Iterable[Step]) -> None:
        self.requests: list[ModelRequest] = []
        self._steps = tuple(steps)
        self._counted: Sequence[Message] = ()
        self._replies = 0

    async def reply(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        request = attrs.evolve(request, messages=tuple(request.messages))
        self.requests.append(request)
        position = self._count_replies(request.messages)
        if position >= len(self._steps):
            raise ModelError(f"the script has no step {position + 1}; add one, or start a new session")
        step = self._steps[position]
        reply = _as_reply(step(request) if callable(step) else step)
        if reply.text:
            on_text(reply.text)
        return reply

    def _count_replies(self, messages: Sequence[Message]) -> int:
        known = len(self._counted)
        if messages[:known] != self._counted:  # quick, since the same objects compare by identity
            known = self._replies = 0
        self._replies += sum(isinstance(message, Reply) for message in messages[known:])
        self._counted = messages
        return self._replies


def _as_reply(answer: Answer) -> Reply:
    match answer:
        case Reply():
            return answer
        case str():
            return Reply(text=answer)
        case _:
            return Reply(uses=tuple(answer))
