"""Spans from the host's events, named by the GenAI conventions. They carry no prompts, arguments or results."""

from collections.abc import Callable

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from hostbus import Call, CallFinished, CallStarted, ModelFinished, Session, TurnFinished, TurnStarted, Usage


def tracer_provider() -> tuple[trace.TracerProvider, Callable[[], object]]:
    """The program's own provider, else one that exports as the OTEL_ variables say; and how to finish with it."""
    if not isinstance(existing := trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return existing, lambda: None
    resource = Resource.create({"service.name": "hostbus"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider, provider.shutdown


class Spans:
    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer
        self._turns: dict[str, trace.Span] = {}
        self._calls: dict[str, trace.Span] = {}

    async def hear(self, event: object) -> None:
        match event:
            case TurnStarted(session=session):
                name = session.host.preset.name
                self._turns[session.id] = self._start("invoke_agent", name, session, event.at, None)
                self._turns[session.id].set_attribute("gen_ai.agent.name", name)
            case TurnFinished(session=session) if session.id in self._turns:
                _end(self._turns.pop(session.id), event.at, event.error, event.usage)
            case ModelFinished(session=session, reply=reply):
                provider, _, model = event.model.partition(":")
                turn = self._turns.get(session.id)
                span = self._start("chat", model or provider, session, event.started, turn, trace.SpanKind.CLIENT)
                span.set_attributes({"gen_ai.provider.name": provider, "gen_ai.request.model": model or provider})
                _end(span, event.at, event.error, reply.usage if reply else None)
            case CallStarted(call=call):
                self._calls[call.id] = self._start_call(call)
            case CallFinished(call=call, result=result):
                span = self._calls.pop(call.id) if call.id in self._calls else self._start_call(call)
                span.set_attribute("hostbus.replayed", result.replayed)
                _end(span, event.at, result.error.code if result.error else None, None)

    def _start_call(self, call: Call) -> trace.Span:
        turn = self._turns.get(call.session.id) if call.from_model else None
        parent = self._calls.get(call.parent.id) if call.parent else turn
        span = self._start("execute_tool", call.tool, call.session, call.entry.started, parent)
        span.set_attributes({"gen_ai.tool.name": call.tool, "gen_ai.tool.call.id": call.id})
        return span

    def _start(
        self,
        operation: str,
        subject: str,
        session: Session,
        at: float,
        parent: trace.Span | None,
        kind: trace.SpanKind = trace.SpanKind.INTERNAL,
    ) -> trace.Span:
        # Never the ambient context: events are heard in a task that any earlier caller may have started.
        context = trace.set_span_in_context(parent) if parent else Context()
        attributes = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": session.id}
        return self._tracer.start_span(f"{operation} {subject}", context, kind, attributes, start_time=int(at * 1e9))


def _end(span: trace.Span, at: float, error: str | None, usage: Usage | None) -> None:
    if usage:
        span.set_attribute("gen_ai.usage.input_tokens", usage.input_tokens)
        span.set_attribute("gen_ai.usage.output_tokens", usage.output_tokens)
        span.set_attribute("gen_ai.usage.cache_read.input_tokens", usage.cached_tokens)
    if error:
        span.set_attribute("error.type", error)
        span.set_status(trace.StatusCode.ERROR)
    span.end(int(at * 1e9))
