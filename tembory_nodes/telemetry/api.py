"""The calls of OpenTelemetry's API. This module is loaded only once the host has loaded that API."""

import atexit
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import Token
from dataclasses import dataclass
from functools import lru_cache
from importlib.metadata import version
from typing import Any

from opentelemetry import baggage, context, metrics, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from tembory_nodes.telemetry.metrics import Metric

_SCOPE = ("tembory_nodes", version("tembory-nodes"))
# Not the host's propagators: baggage may hold anything, and must not reach a model's provider.
_W3C = TraceContextTextMapPropagator()
_BLOCK = context.create_key("tembory-block")
_WITH_QUERY = ("url.full", "http.url", "http.target")


@dataclass
class _Block:
    """The `with` block of a turn. It is tracked because a generator closed elsewhere leaves its context attached."""

    span: Span
    outer: Context
    has_turn_ended: Callable[[], bool]
    is_over: bool = False


def _context() -> Context:
    """The current context, without the ended turns that were left attached to it."""
    found = context.get_current()
    while (
        isinstance(block := found.get(_BLOCK), _Block)
        and block.is_over
        and block.has_turn_ended()
        and block.span is trace.get_current_span(found)
    ):
        found = block.outer
    return found


def current_span() -> Span:
    return trace.get_current_span(_context())


def has_provider() -> bool:
    """Whether the host has set up a provider. The API's own are stand-ins that record nothing."""
    return not (
        isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)
        and type(metrics.get_meter_provider()).__module__.startswith("opentelemetry.metrics")
    )


def last_flushes() -> list[Callable[[], object]]:
    """The providers' flush functions. Their exit hooks are removed, as those wait long for a dead collector."""
    providers: list[Any] = [trace.get_tracer_provider(), metrics.get_meter_provider()]
    for provider in providers:
        if hasattr(provider, "shutdown"):
            atexit.unregister(provider.shutdown)
    return [provider.force_flush for provider in providers if hasattr(provider, "force_flush")]


def hide_query() -> None:
    """Hide the URL's query in the host's span of a request. The API can overwrite an attribute, but not remove it."""
    span = current_span()
    has = getattr(span, "attributes", None) or {}
    hidden = {name: str(has[name]).partition("?")[0] for name in _WITH_QUERY if name in has}
    if span.is_recording():
        span.set_attributes(hidden | ({"url.query": "REDACTED"} if "url.query" in has else {}))


@contextmanager
def without_baggage() -> Iterator[None]:
    token = context.attach(baggage.clear())
    try:
        yield
    finally:
        context.detach(token)


def is_in_trace() -> bool:
    return current_span().get_span_context().is_valid


def start(name: str, kind: str, attributes: Mapping[str, Any], parent: Span | None) -> Span:
    above = trace.set_span_in_context(parent) if parent else _context()
    return _tracer(trace.get_tracer_provider()).start_span(name, above, trace.SpanKind[kind], attributes)


def mark_failed(span: Span) -> None:
    """Set the error status, with no description and no event, since an error's text may quote a user."""
    span.set_status(trace.StatusCode.ERROR)


@contextmanager
def making_current(span: Span, has_turn_ended: Callable[[], bool] | None = None) -> Iterator[None]:
    before, outer = context.get_current(), _context()
    ours = trace.set_span_in_context(span, outer)
    if block := has_turn_ended and _Block(span, outer, has_turn_ended):
        ours = context.set_value(_BLOCK, block, ours)
    token: Any = context.attach(ours)
    try:
        yield
    finally:
        if block:
            block.is_over = True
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
    span = trace.get_current_span(_W3C.extract(headers))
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
