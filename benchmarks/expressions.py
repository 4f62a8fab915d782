"""Times expressions: the first one, which starts a worker, and then the median of 300 runs of each kind."""

import statistics
import time
from functools import partial

from tembory_nodes.n8n.expressions import Scope, Upstream, evaluate
from tembory_nodes.n8n.javascript import run_code

ROWS = [{"json": {"id": number, "text": "x" * 100}} for number in range(10_000)]
SCOPE = Scope([{"json": {"name": "Mira"}}], nodes=Upstream({"Rows": ROWS}), timezone="Europe/Berlin")
SOURCES = (
    "={{ $json.name }}",
    "={{ $json.name.toUpperCase() }}",
    "={{ $now.plus(1, 'day').format('cccc') }}",
    "={{ $('Rows').last().json.id + 1 }}",
    "={{ $('Rows').all().map(row => row.json.id).sum() }}",
)


def milliseconds(action, times):
    durations = []
    for _ in range(times):
        start = time.perf_counter()
        action()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations) * 1000


def main():
    print(f"{milliseconds(partial(evaluate, '={{ 1 + 1 }}', SCOPE), 1):9.3f} ms  the first")
    for source in SOURCES:
        print(f"{milliseconds(partial(evaluate, source, SCOPE), 300):9.3f} ms  {source}")
    print(f"{milliseconds(partial(run_code, 'return query', 1, SCOPE), 300):9.3f} ms  a Code tool")


if __name__ == "__main__":
    main()
