"""OpenTelemetry spans for turns, model requests and calls."""

from collections.abc import AsyncIterator

import attrs

from hostbus import Host, hookimpl, in_thread, require_extra

lazy from .spans import Spans, tracer_provider

__all__ = ["Otel"]


@attrs.frozen(kw_only=True, eq=False)
class Otel:
    """Sends OpenTelemetry spans for turns, model requests and calls."""

    @hookimpl
    async def hostbus_lifespan(self, host: Host) -> AsyncIterator[None]:
        require_extra("otel", "opentelemetry.sdk", "opentelemetry.exporter.otlp.proto.http")
        provider, finish = tracer_provider()
        async with host.observe(Spans(provider.get_tracer("hostbus")).hear):
            yield
        await in_thread(finish)
