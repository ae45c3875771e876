"""The `anthropic` plugin and its settings."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any, Literal

import attrs
lazy import anthropic
lazy import httpx2

from hostbus import ConfigError, Model, ModelRequest, hookimpl
from hostbus_wire import Json, StreamingModel, check_client

from .assembler import MessageAssembler
from .history import encode_messages, encode_tools
from .retries import refuse_long_waits

_SMALLEST_BUDGET = 1024


@attrs.frozen(kw_only=True, eq=False)
class Anthropic:
    """Serve `anthropic:NAME` from ANTHROPIC_BASE_URL, with ANTHROPIC_API_KEY."""

    max_tokens: int = attrs.field(default=32_000, validator=attrs.validators.gt(0))
    thinking: Literal["default", "adaptive", "between_tools", "disabled"] = "default"
    thinking_budget: int | None = attrs.field(default=None)
    cache: Literal["5m", "1h", "off"] = "5m"
    max_retries: int = attrs.field(default=4, validator=attrs.validators.ge(0))
    timeout: float = attrs.field(default=300.0, validator=attrs.validators.gt(0))
    extra_body: dict[str, Any] = attrs.Factory(dict)

    @thinking_budget.validator
    def _check_budget(self, _: object, budget: int | None) -> None:
        if budget is None:
            return
        if self.thinking != "default":
            raise ValueError("set 'thinking' or 'thinking_budget', not both")
        if not _SMALLEST_BUDGET <= budget < self.max_tokens:
            raise ValueError(f"'thinking_budget' must be at least {_SMALLEST_BUDGET} and less than 'max_tokens'")

    @hookimpl
    def hostbus_model(self, provider: str, name: str) -> AbstractAsyncContextManager[Model] | None:
        return self._open(name) if provider == "anthropic" else None

    @asynccontextmanager
    async def _open(self, name: str) -> AsyncIterator[Model]:
        try:
            client = anthropic.AsyncAnthropic(
                max_retries=self.max_retries,
                timeout=httpx2.Timeout(self.timeout, connect=anthropic.DEFAULT_TIMEOUT.connect),
                middleware=[refuse_long_waits],
            )
        except (anthropic.AnthropicError, httpx2.InvalidURL) as error:
            raise ConfigError(f"anthropic:{name} cannot start; check the ANTHROPIC_* variables: {error}") from None
        async with client:
            key = client.api_key or client.auth_token
            if not (key or client.credentials):
                raise ConfigError(f"anthropic:{name} needs a key: set ANTHROPIC_API_KEY")
            check_client("ANTHROPIC", client.base_url, key)
            yield StreamingModel(
                label=f"anthropic:{name}",
                sdk=anthropic,
                sdk_error=anthropic.AnthropicError,
                client=client,
                key=key,
                path="/v1/messages",
                body=partial(self._body, name),
                assembler=partial(MessageAssembler, name),
            ).with_fallbacks()

    def _body(self, name: str, request: ModelRequest) -> Json:
        tools = encode_tools(request.tools)
        system: list[Json] = [{"type": "text", "text": request.system}] if request.system.strip() else []
        # At the top level the server moves the cache mark to the end itself, so no message ever changes.
        caching = {} if self.cache == "off" else {"cache_control": {"type": "ephemeral", "ttl": self.cache}}
        if preamble := system or tools:
            preamble[-1] |= caching  # what sessions have in common
        return {
            "model": name,
            "stream": True,
            "max_tokens": self.max_tokens,
            "thinking": self._thinking(),
            **caching,
            **self.extra_body,
            "tools": tools or None,
            "system": system or None,
            "messages": encode_messages(request.messages, name),
        }

    def _thinking(self) -> Json | None:
        if self.thinking_budget:
            return {"type": "enabled", "budget_tokens": self.thinking_budget}
        return None if self.thinking == "default" else {"type": self.thinking}
