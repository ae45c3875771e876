"""What an agent loop exchanges with a model provider, and what it answers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol

import attrs


@attrs.frozen
class Usage:
    """Model requests and their tokens. `cached_tokens` is the part of `input_tokens` read from a cache."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.requests + other.requests,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
        )


@attrs.frozen
class Prompt:
    """Text from the user, or a notice from the host."""

    text: str


@attrs.frozen
class ToolUse:
    """A call that a model asked for.

    A provider passes on what the model sent, however wrong. In a request's history the host has mended all three:
    `label`, the provider's call id, is unique and matches `[A-Za-z0-9_-]{1,40}`; `name` matches `[A-Za-z0-9_-]{1,64}`;
    and `arguments` is the text of a JSON object.
    """

    label: str
    name: str
    arguments: str


@attrs.frozen(kw_only=True)
class Reply:
    """One message from a model.

    `native` is JSON that the provider needs back unchanged, such as reasoning blocks, under the provider's own name.
    `stop` is "length" if a token limit cut the reply short. A provider reports one request in `usage`.
    """

    text: str = ""
    uses: tuple[ToolUse, ...] = ()
    native: Mapping[str, Any] = frozendict()
    usage: Usage = Usage(requests=1)
    stop: Literal["end", "length"] = "end"


@attrs.frozen
class Image:
    media_type: str
    data: str  # In base64.


@attrs.frozen
class ToolOutput:
    """The result of the `ToolUse` with this label. Outputs follow their reply directly, in its order."""

    label: str
    text: str
    ok: bool
    images: tuple[Image, ...] = ()  # A provider whose model cannot see leaves them out.


@attrs.frozen
class Summary:
    """`text` stands in for all but the last `keep` messages. `usage` is what writing it cost."""

    text: str
    keep: int
    usage: Usage = attrs.Factory(Usage)


@attrs.frozen
class Answer:
    """How a turn ended. `usage` counts this run alone. A stored answer that is given again has `finished_at`."""

    text: str
    usage: Usage = attrs.Factory(Usage)
    cut_short: bool = False  # The model reached its limit on output.
    finished_at: str | None = None

    def __str__(self) -> str:
        return self.text


type Message = Prompt | Reply | ToolOutput


@attrs.frozen
class ToolOffer:
    """A tool as a model sees it. `name` is one that providers accept, and `schema` is a JSON Schema of an object."""

    name: str
    description: str
    schema: Mapping[str, Any]


@attrs.frozen
class ModelRequest:
    """All that a model sees. Until a summary, each request's `messages` begins with the same objects as the last's."""

    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolOffer]


class Model(Protocol):
    async def reply(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        """Make one request, and pass the reply's text to `on_text` as it arrives.

        Raise `ModelError` once retrying is pointless, with the code "CONTEXT_FULL" if the request was too long.
        """
        ...
