"""What the real SDK records in this process."""

from collections import Counter
from contextlib import contextmanager

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from tests.support import eventually


class Recorded(SpanProcessor):
    def __init__(self):
        self.started, self.spans = [], []
        self.reader = InMemoryMetricReader()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(self)
        self.span = self.provider.get_tracer("host").start_as_current_span

    def on_start(self, span, parent_context=None):
        self.started.append(span)

    def on_end(self, span):
        self.spans.append(span)

    def all_ended(self):
        """A gateway's span ends a moment after its answer."""
        eventually(lambda: len(self.spans) == len(self.started))
        return sorted(self.spans, key=lambda span: span.start_time)

    def named(self, start):
        return [span for span in self.all_ended() if span.name.startswith(start)]

    def values(self, start, attribute):
        return [span.attributes.get(attribute) for span in self.named(start)]

    def above(self, span):
        """The names from its root down to its parent. It fails if one of them is missing."""
        by_id = {one.context.span_id: one for one in self.all_ended()}
        parent = span.parent and by_id[span.parent.span_id]
        return [*self.above(parent), parent.name] if parent else []

    def points(self, name):
        scopes = [s for r in self.reader.get_metrics_data().resource_metrics for s in r.scope_metrics]
        return [
            p for s in scopes for metric in s.metrics if metric.name == name for p in metric.data.data_points
        ]

    def totals(self, name, label):
        totals = {}
        for point in self.points(name):
            key = point.attributes.get(label)
            totals[key] = totals.get(key, 0) + (point.sum if hasattr(point, "sum") else point.value)
        return totals

    def counts(self, name, label):
        """Of a histogram's samples."""
        return Counter(one.attributes.get(label) for one in self.points(name) for _ in range(one.count))

    def text(self):
        return "".join([*(span.to_json() for span in self.all_ended()), repr(self.reader.get_metrics_data())])


@contextmanager
def recording(monkeypatch):
    """The API lets a process set its providers only once, so they are put where it keeps them."""
    recorded = Recorded()
    meters = MeterProvider([recorded.reader], shutdown_on_exit=False)
    with monkeypatch.context() as patch:
        patch.setattr(trace, "_TRACER_PROVIDER", recorded.provider)
        patch.setattr(metrics._internal, "_METER_PROVIDER", meters)
        yield recorded
