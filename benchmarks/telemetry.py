"""What tracing adds to a turn and to a guarded call: python benchmarks/telemetry.py"""

import statistics
import time
from collections.abc import Callable
from itertools import count

from scratch import scratch_server

from tembory_nodes import Tembory, ToolPolicy

ROUNDS = 600
LOOKUP = ToolPolicy(kind="read")


def median_ms(work: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


def measure(tembory: Tembory, state: str) -> None:
    numbers, guard = count(), tembory.conversation(state).guard

    def turn() -> None:
        with tembory.conversation(f"{state} {next(numbers) // 10}").turn("Where is my order?") as turn:
            turn.output = "It is on its way."

    works = {
        "turn": turn,
        "guarded call": lambda: guard.run("book", {"room": next(numbers)}, lambda _: "ok"),
        "lookup": lambda: guard.run("look", {}, lambda _: "ok", policy=LOOKUP),
    }
    print(f"{state:<10}", *(f"{name} {median_ms(work):.3f} ms " for name, work in works.items()))


def set_up_sdk() -> None:
    """With no exporter, whose work is done in another thread and depends on its kind."""
    from opentelemetry import metrics, trace
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import TracerProvider

    trace.set_tracer_provider(TracerProvider())
    metrics.set_meter_provider(MeterProvider([InMemoryMetricReader()]))


if __name__ == "__main__":
    with scratch_server() as url, Tembory(url) as tembory:
        measure(tembory, "warm-up")
        measure(tembory, "no API")
        import opentelemetry.trace  # noqa: F401

        measure(tembory, "API alone")
        set_up_sdk()
        measure(tembory, "SDK")
