"""The calls of OpenTelemetry's API. This module is loaded only once the host has loaded that API."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import Token
from functools import lru_cache
from importlib.metadata import version
from typing import Any

from opentelemetry import context, metrics, trace
from opentelemetry.trace import Span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from tembory_nodes.telemetry.metrics import Metric

_SCOPE = ("tembory_nodes", version("tembory-nodes"))
# Not the host's propagators: baggage may hold anything, and must not reach a model's provider.
_W3C = TraceContextTextMapPropagator()

current_span = trace.get_current_span


def has_provider() -> bool:
    """The API's own providers are stand-ins that record nothing."""
    return not (
        isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)
        and type(metrics.get_meter_provider()).__module__.startswith("opentelemetry.metrics")
    )


def flush() -> None:
    for provider in (trace.get_tracer_provider(), metrics.get_meter_provider()):
        if force_flush := getattr(provider, "force_flush", None):
            force_flush()


def is_in_trace() -> bool:
    return current_span().get_span_context().is_valid


def start(name: str, kind: str, attributes: Mapping[str, Any], parent: Span | None) -> Span:
    above = trace.set_span_in_context(parent) if parent else None
    return _tracer(trace.get_tracer_provider()).start_span(name, above, trace.SpanKind[kind], attributes)


def mark_failed(span: Span) -> None:
    """With no description and no event, since the text of an error may quote a user."""
    span.set_status(trace.StatusCode.ERROR)


@contextmanager
def making_current(span: Span) -> Iterator[None]:
    before, ours = context.get_current(), trace.set_span_in_context(span)
    token: Any = context.attach(ours)
    try:
        yield
    finally:
        if not isinstance(token, Token):  # A vendor keeps the context in its own way.
            context.detach(token)
        else:
            try:
                token.var.reset(token)
            except ValueError:  # A framework has ended the block in another task, whose own span must stay.
                if context.get_current() is ours:
                    context.attach(before)


def headers_of(span: Span) -> dict[str, str]:
    headers: dict[str, str] = {}
    _W3C.inject(headers, trace.set_span_in_context(span))
    return headers


def span_in(headers: Mapping[str, str]) -> Span | None:
    span = current_span(_W3C.extract(headers))
    return span if span.get_span_context().is_valid else None


def record(metric: Metric, value: float, labels: Mapping[str, Any]) -> None:
    _recorder(metrics.get_meter_provider(), metric)(value, labels)


@lru_cache(maxsize=1)
def _tracer(provider: trace.TracerProvider) -> trace.Tracer:
    return provider.get_tracer(*_SCOPE)


@lru_cache(maxsize=64)
def _recorder(provider: metrics.MeterProvider, metric: Metric) -> Any:
    meter, named = provider.get_meter(*_SCOPE), (metric.name, metric.unit, metric.description)
    if not metric.buckets:
        return meter.create_counter(*named).add
    return meter.create_histogram(*named, explicit_bucket_boundaries_advisory=metric.buckets).record
