"""Times the query behind `tembory stats`, and what counting tokens adds to a write.

The project has 50,000 conversations over a year, with 500,000 turns, 750,000 model calls, 100,000 actions and 20,000
stopped repeats. They are inserted with SQL, and vacuumed. Each time is a median.
"""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from functools import partial

import psycopg
from scratch import scratch_server

from tembory_nodes import Tembory, Turn
from tembory_nodes.client.stats import figures_of
from tembory_nodes.contract.usage import Usage

FILL = """
INSERT INTO tembory.conversations (project, name, user_name, language, revision, turn_count, last_at)
SELECT 'big', 'c' || n, 'u' || n % 20000, 'mixed', 10, 10, now() - interval '365 days' * (1 - n / 50000.0)
FROM generate_series(1, 50000) n;
INSERT INTO tembory.turns
SELECT id, last_at - (10 - n) * interval '1 minute', n, 400, user_name,
       jsonb_build_object('input', repeat('hello ', 20), 'output', repeat('fine ', 50))
       || CASE WHEN (id + n) % 50 = 0 THEN '{"status": "failed"}'::jsonb ELSE '{}' END
FROM tembory.conversations, generate_series(1, 10) n;
INSERT INTO tembory.model_calls
SELECT conversation_id, at, 1, 2000, 100, 1000, 0, revision, false, gen_random_uuid(), 'big', 'm' || revision % 3,
       user_name
FROM tembory.turns, generate_series(1, 2) n WHERE n = 1 OR revision % 2 = 0;
INSERT INTO tembory.actions (
    id, conversation_id, project, owner, call_hash, attempt, exact_hash, tool, user_name, status, idempotency_key, at)
SELECT gen_random_uuid(), conversation_id, 'big', 'c:' || conversation_id, revision, 1, '', 't' || conversation_id % 8,
       user_name, 'succeeded', '', at
FROM tembory.turns WHERE revision % 5 = 0;
INSERT INTO tembory.stopped_calls
SELECT conversation_id, id, project, tool, 'repeat', user_name, at FROM tembory.actions WHERE conversation_id % 5 = 0;
"""


def print_times(works: dict[str, Callable[[], object]], rounds: int) -> None:
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(rounds):
        for name, work in works.items():
            began = time.perf_counter()
            work()
            times[name].append(1000 * (time.perf_counter() - began))
    for name, taken in times.items():
        print(f"{name:32}{statistics.median(taken):8.2f} ms")


def measure(url: str) -> None:
    tembory = Tembory(url, "big")
    tembory.configure(timezone="UTC")
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(FILL)
        connection.execute("VACUUM ANALYZE")
    figures = tembory.store.figures
    queries: dict[str, Callable[[], object]] = {
        "Everything": figures,
        "30 days, day by day": partial(figures_of, tembory.store, 30, datetime.now(UTC)),
        "One user": partial(figures, user="u777"),
        "One conversation": partial(figures, conversation="c777"),
    }
    print_times(queries, 7)
    write, used = tembory.conversation("new").write, [Usage(model="m", input=9)] * 2
    turns = {"A write": Turn(input="Hi"), "A write with two model calls": Turn(input="Hi", tokens=used)}
    print_times({name: partial(write, turn) for name, turn in turns.items()}, 250)


if __name__ == "__main__":
    # A process keeps its connections until it ends, so this one ends before the database does.
    with scratch_server() as server, ProcessPoolExecutor(1) as process:
        process.submit(measure, server).result()
