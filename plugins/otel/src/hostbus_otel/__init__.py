"""OpenTelemetry spans for turns, model requests and calls."""

from collections.abc import AsyncIterator

import attrs

from hostbus import ConfigError, Host, hookimpl, in_thread

__all__ = ["Otel"]


@attrs.frozen(kw_only=True, eq=False)
class Otel:
    """Sends OpenTelemetry spans for turns, model requests and calls."""

    @hookimpl
    async def hostbus_lifespan(self, host: Host) -> AsyncIterator[None]:
        try:
            from .spans import Spans, tracer_provider
        except ImportError as error:
            raise ConfigError(f'{error}. Install the extra: pip install ".[otel]" in a clone of hostbus') from error
        provider, finish = tracer_provider()
        async with host.observe(Spans(provider.get_tracer("hostbus")).hear):
            yield
        await in_thread(finish)
