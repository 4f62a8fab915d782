"""One piece of work, as a span and a duration. Until the host has set a provider up, nothing is loaded or kept."""

import logging
import os
import re
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, Self

from tembory_nodes.contract.errors import TemboryError
from tembory_nodes.contract.values import sendable
from tembory_nodes.telemetry.metrics import ERROR, Metric

if TYPE_CHECKING:
    from opentelemetry.trace import Span

OPERATION = "gen_ai.operation.name"
UNTRACED = nullcontext()
_CODE = re.compile(r"[a-z_]{1,48}")
_NAME_CHARS = 128
_ID = re.compile(r"[\w.:/|=-]{1,128}", re.ASCII)
_IS_SET_BY_VARIABLE = any(f"OTEL_PYTHON_{kind}_PROVIDER" in os.environ for kind in ("TRACER", "METER"))

logger = logging.getLogger(__name__)
current_work: ContextVar["Work | None"] = ContextVar("current_work", default=None)


@cache
def api() -> Any:
    from tembory_nodes.telemetry import api

    return api


def is_on() -> bool:
    """Whether the host has a provider. It can't have one unless it imported the API, so we avoid that slow import."""
    is_loaded = "opentelemetry.trace" in sys.modules or "opentelemetry.metrics" in sys.modules
    return (is_loaded or _IS_SET_BY_VARIABLE) and bool(api().has_provider())


def trace_headers() -> dict[str, str]:
    """The W3C headers that put a request's work under the current span."""
    return dict(api().headers_of(api().current_span())) if is_on() else {}


def as_name(value: object) -> str:
    return str(sendable(str(value)[:_NAME_CHARS]))


def id_attribute(attribute: str, value: object) -> dict[str, str]:
    """The attribute, if the value looks like an id. A model or its server may put any text where an id belongs."""
    return {attribute: value} if isinstance(value, str) and _ID.fullmatch(value) else {}


def _error_type(error: BaseException) -> str:
    if isinstance(error, TemboryError) and _CODE.fullmatch(str(error.code)):
        return error.code
    return type(error).__qualname__


def is_traced_by_another(operation: str, **attributes: str) -> bool:
    """Whether the current span is a framework's own for this very call."""
    span, work = api().current_span(), current_work.get()
    has = getattr(span, "attributes", None) or {}
    is_same = has.get(OPERATION) == operation and all(has.get(k, v) == v for k, v in attributes.items())
    return is_same and span.is_recording() and not (work and work.span is span)


@contextmanager
def ignoring_errors() -> Iterator[None]:
    """A host's processor, sampler or redactor may raise, and that must not fail a turn."""
    try:
        yield
    except Exception as error:
        logger.warning("Some telemetry was lost, because of a %s.", type(error).__name__)


def record(metric: Metric, value: float, attributes: Mapping[str, Any]) -> None:
    with ignoring_errors():
        api().record(metric, value, metric.labels_from(attributes))


class Work:
    """A span with its duration. Attributes are set at the end, so work that outlives a cancellation can add some."""

    is_turn = False

    def __init__(
        self,
        name: str,
        metric: Metric | None,
        attributes: Mapping[str, Any] | None = None,
        kind: Literal["INTERNAL", "CLIENT", "SERVER"] = "INTERNAL",
        parent: "Span | None" = None,
        *,
        borrows: bool = False,
    ) -> None:
        """With `borrows`, no span is started. The attributes go to the current span, which its owner ends."""
        self.metric, self.attributes = metric, dict(attributes or {})
        self.has_ended = False
        self.span: Span = api().current_span()
        self._owns_span = False
        if not borrows:
            with ignoring_errors():
                self.span, self._owns_span = api().start(name, kind, self.attributes, parent), True
        self._began = time.perf_counter()

    def fail(self, error: BaseException | str | int) -> None:
        """Record an exception, a code or an HTTP status. Only the first failure is kept, as it caused the others."""
        self.attributes.setdefault(
            ERROR, _error_type(error) if isinstance(error, BaseException) else str(error)
        )

    def end(self, seconds: float | None = None) -> None:
        """`seconds` is for a duration that is not the span's own."""
        if self.has_ended:
            return
        self.has_ended, attributes = True, dict(self.attributes)
        if self.metric:
            record(self.metric, time.perf_counter() - self._began if seconds is None else seconds, attributes)
        with ignoring_errors():
            if self._owns_span:
                self.span.set_attributes(attributes)
                if ERROR in attributes:
                    api().mark_failed(self.span)
                self.span.end()
            elif self.span.is_recording():
                self.span.set_attributes({k: v for k, v in attributes.items() if k.startswith("tembory.")})

    @contextmanager
    def current(self) -> Iterator[None]:
        before = current_work.get()
        current_work.set(self)
        try:
            with api().making_current(self.span, (lambda: self.has_ended) if self.is_turn else None):
                yield
        finally:  # Not `reset`: a framework may end the block in another context.
            if current_work.get() is self:
                current_work.set(before)

    @contextmanager
    def running(self, expected: tuple[type[BaseException], ...] = ()) -> Iterator[Self]:
        try:
            with self.current():
                yield self
        except BaseException as error:
            if not isinstance(error, expected):
                self.fail(error)
            raise
        finally:
            self.end()


def timed(metric: Metric) -> AbstractContextManager[Work | None]:
    """A span that is named as its metric is."""
    return Work(metric.name.removesuffix(".duration"), metric).running() if is_on() else UNTRACED
