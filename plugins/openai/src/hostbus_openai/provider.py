"""The `openai` plugin and its settings."""

import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any

import attrs
lazy import httpx2
lazy import openai

from hostbus import ConfigError, Model, ModelRequest, hookimpl
from hostbus_wire import Json, StreamingModel, check_client

from .assembler import ChatAssembler
from .history import encode_messages, encode_tools


@attrs.frozen(kw_only=True, eq=False)
class OpenAI:
    """Serve `openai:NAME` from OPENAI_BASE_URL, with OPENAI_API_KEY."""

    max_tokens: int | None = attrs.field(default=None, validator=attrs.validators.optional(attrs.validators.gt(0)))
    reasoning_effort: str | None = None
    omits_finish_reason: bool = False
    max_retries: int = attrs.field(default=4, validator=attrs.validators.ge(0))
    timeout: float = attrs.field(default=600.0, validator=attrs.validators.gt(0))
    extra_body: dict[str, Any] = attrs.Factory(dict)

    @hookimpl
    def hostbus_model(self, provider: str, name: str) -> AbstractAsyncContextManager[Model] | None:
        return self._open(name) if provider == "openai" else None

    @asynccontextmanager
    async def _open(self, name: str) -> AsyncIterator[Model]:
        key = os.environ.get("OPENAI_API_KEY")
        try:
            client = openai.AsyncOpenAI(
                api_key=key or "none",  # the SDK insists on a key, and a local server ignores it
                max_retries=self.max_retries,
                timeout=httpx2.Timeout(self.timeout, connect=openai.DEFAULT_TIMEOUT.connect),
            )
        except (openai.OpenAIError, httpx2.InvalidURL) as error:
            raise ConfigError(f"openai:{name} cannot start; check OPENAI_BASE_URL: {error}") from None
        async with client:
            check_client("OPENAI", client.base_url, key)
            official = f".{client.base_url.host}".endswith(".api.openai.com")
            if official and not key:
                raise ConfigError(
                    f"openai:{name} needs a key: set OPENAI_API_KEY, or set OPENAI_BASE_URL to a server that needs none"
                )
            yield StreamingModel(
                label=f"openai:{name}",
                sdk=openai,
                sdk_error=openai.OpenAIError,
                client=client,
                key=key,
                path="/chat/completions",
                body=partial(self._body, name, official),
                assembler=partial(ChatAssembler, name, omits_finish_reason=self.omits_finish_reason),
            ).with_fallbacks()

    def _body(self, name: str, official: bool, request: ModelRequest) -> Json:
        streamed = self.extra_body.get("stream", True)
        return {
            "model": name,
            "stream": True,
            "stream_options": {"include_usage": True} if streamed else None,
            # OpenAI's reasoning models reject the old name, and many other servers ignore the new one.
            "max_completion_tokens" if official else "max_tokens": self.max_tokens,
            "reasoning_effort": self.reasoning_effort,
            **self.extra_body,
            "tools": encode_tools(request.tools) or None,
            "messages": encode_messages(request, name),
        }
