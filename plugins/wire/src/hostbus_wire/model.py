"""A model behind an SDK's raw POST. The SDK retries until a response begins; this retries what breaks after that."""

import asyncio
import json
import random
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from types import ModuleType
from typing import Any, Protocol

import attrs
lazy import httpx2

from hostbus import Model, ModelRequest, Reply

from .faults import Fault, Outage
from .images import ImageFallback
from .reasoning import ReasoningFallback

type Json = dict[str, Any]

_EVENT_STREAM = "text/event-stream"
# How long a finished stream may take to close. A connection is reused only if it is read to its end.
_CLOSING_SECONDS = 0.1


def filled(text: str) -> str:
    """Stand in for blank content, which providers reject."""
    return text if text and not text.isspace() else "(empty)"


class Assembler(Protocol):
    """Builds one reply from the events of one response. Its methods raise `Fault`."""

    ended: bool
    """Whether the stream's last event has come."""

    def add(self, event: Json) -> str:
        """Take an event, or a whole answer that was not streamed, and return the text that it adds."""
        ...

    def finish(self) -> Reply: ...


@attrs.frozen(kw_only=True, eq=False)
class StreamingModel:
    """`client` is an async client of the module `sdk`, whose errors derive from `sdk_error`.

    `body` builds what is posted to `path`. Its fields that are None are left out.
    """

    label: str
    sdk: ModuleType
    sdk_error: type[Exception]
    client: Any = attrs.field(repr=False)
    key: str | None = attrs.field(repr=False)
    path: str
    body: Callable[[ModelRequest], Json]
    assembler: Callable[[], Assembler]

    def with_fallbacks(self) -> Model:
        """This model, asked again without the images or the reasoning that its server refuses."""
        return ImageFallback(ReasoningFallback(self))

    async def reply(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        body = {name: value for name, value in self.body(request).items() if value is not None}
        # "replace" is for lone surrogates, as in an undecodable file name, which providers reject.
        content = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
        retries = 0
        shown = False

        def show(text: str) -> None:
            nonlocal shown
            shown = True
            on_text(text)

        while True:
            try:
                return await self._ask(content, show)
            except Fault as fault:
                if not fault.transient or retries >= self.client.max_retries:
                    source = f"{self.label} at {self.client.base_url.netloc.decode()}"
                    raise fault.as_error(source, self.key) from None
            if shown:
                on_text("\n")  # what was shown cannot be taken back, so the new attempt starts a line
                shown = False
            await asyncio.sleep(_backoff(retries))
            retries += 1

    async def _ask(self, content: bytes, on_text: Callable[[str], None]) -> Reply:
        try:
            response = await self.client.post(self.path, content=content, cast_to=httpx2.Response, stream=True)
        except self.sdk.APIStatusError as error:
            raise Fault.reported(error.body, error.status_code) from None
        except self.sdk.APITimeoutError:
            raise Fault("no answer in time; the provider's `timeout` setting allows longer", kind=Outage) from None
        except self.sdk.APIConnectionError as error:
            raise Fault(f"cannot connect: {error.__cause__ or error}", kind=Outage) from None
        except (self.sdk_error, httpx2.RequestError) as error:
            raise Fault(f"{type(error).__name__}: {error}") from None
        assembler = self.assembler()
        async with aclosing(response), aclosing(_payloads(response)) as payloads:
            while not assembler.ended and (payload := await _next(payloads)) is not None:
                if text := _feed(assembler, payload):
                    on_text(text)
            with suppress(TimeoutError, Fault):  # the reply is in; only the connection can be lost
                async with asyncio.timeout(_CLOSING_SECONDS):
                    while await _next(payloads) is not None:
                        pass
        return assembler.finish()


async def _next(payloads: AsyncGenerator[str]) -> str | None:
    try:
        return await anext(payloads, None)
    except Exception as error:  # httpx2 lets through errors of ssl, anyio and h2, besides its own
        raise Fault(f"the reply broke off: {str(error) or type(error).__name__}", transient=True) from None


async def _payloads(response: httpx2.Response) -> AsyncGenerator[str]:
    """Yield the data of each event, or the whole body from a server that does not stream."""
    if not response.headers.get("content-type", "").startswith(_EVENT_STREAM):
        body = await response.aread()
        if not body.lstrip().startswith((b"data:", b"event:", b":")):
            yield body.decode(errors="replace")
            return
        response.headers["content-type"] = _EVENT_STREAM
    # Not the SDKs' streams: openai's hides [DONE], so a cut would look like an end.
    async for event in httpx2.EventSource(response, max_event_size=None):
        if event.data:
            yield event.data


def _feed(assembler: Assembler, payload: str) -> str:
    if payload.strip() == "[DONE]":
        assembler.ended = True
        return ""
    try:
        event = json.loads(payload)
        if error := event.get("error"):
            raise Fault.reported(error)
        return assembler.add(event)
    except ValueError, TypeError, LookupError, AttributeError:
        # Half an object may be a cut. Anything else, such as a web page, will come again.
        raise Fault(f"the answer is unreadable: {payload!r}", transient=payload[:1] in {"", "{"}) from None


def _backoff(retries: int) -> float:
    """Wait as both SDKs do: from half a second, doubling up to eight, less some jitter."""
    return min(0.5 * 2.0 ** min(retries, 8), 8) * random.uniform(0.75, 1)
