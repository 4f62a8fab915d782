"""The cost of a turn and of a search among a million turns, beside a database that holds nothing else.

    python benchmarks/scale.py [--conversations 10000]

A few conversations of 100 turns are written through the public API, and SQL copies them. The copies are
laid down turn by turn across all conversations, so that each one's rows lie scattered as real traffic
leaves them. Measured turns go to conversations picked at random. Each copied turn is also indexed under an order
number of its own, and a search across the project asks for such a number in turns that were written afterwards.
Last, this process takes two turns in every conversation, so that it copies each one's index, and reports the most
memory that it has held. It needs about 10 GB of disk.
"""

import argparse
import random
import resource
import time
from collections import defaultdict
from statistics import mean

import psycopg
from cost import p99, stored_bytes
from entries import ChatTurn, ReadAndWrite
from scratch import new_database, scratch_server
from workload import VOCABULARY, Exchange, Floor

from tembory_nodes import Tembory, Turn

LENGTH = 100
ORIGINALS = 40
TURNS = 800  # Twenty per original, so that none grows far past its length.

_COPY_CONVERSATIONS = """
INSERT INTO tembory.conversations
    (project, name, language, revision, turn_count, passage_count, unfolded_count, oldest_at, last_at)
SELECT project, 'chat-' || number, language, revision, turn_count, passage_count, unfolded_count, oldest_at, last_at
FROM generate_series(%(originals)s::integer, %(conversations)s::integer - 1) number
JOIN tembory.conversations ON name = 'chat-' || mod(number, %(originals)s)"""
_PAIR = """
CREATE TEMPORARY TABLE copies AS SELECT copy.id AS copy, original.id AS conversation_id
FROM tembory.conversations copy JOIN tembory.conversations original
  ON original.name = 'chat-' || mod(substr(copy.name, 6)::integer, {originals}) AND original.id <> copy.id"""
_COLUMNS = {
    "turns": "at, revision, chars, user_name, body",
    "receipts": "revision, key_hash, content_hash",
    "passages": """at, revision, first, total, said, user_name, speaker, sizes, priors,
        terms || format('ord:99 ord-%%1$s:99 %%1$s:99', 10000000 + copy * 100 + revision)::tsvector,
        long_words, texts""",
}


def multiply(url: str, conversations: int) -> None:
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(_COPY_CONVERSATIONS, {"originals": ORIGINALS, "conversations": conversations})
        connection.execute(_PAIR.format(originals=ORIGINALS))
        # Building this index afterwards takes a fraction of the time.
        [(index,)] = connection.execute(
            "SELECT pg_get_indexdef('tembory.passages_by_term'::regclass)"
        ).fetchall()
        connection.execute("DROP INDEX tembory.passages_by_term; SET maintenance_work_mem = '1GB'")
        for table, columns in _COLUMNS.items():
            connection.execute(f"CREATE TEMPORARY TABLE original_{table} AS TABLE tembory.{table}")
            for revision in range(1, LENGTH + 1):
                connection.execute(
                    f"INSERT INTO tembory.{table} SELECT copy, {columns} FROM original_{table} "
                    "JOIN copies USING (conversation_id) WHERE revision = %s",
                    [revision],
                )
        connection.execute(
            "INSERT INTO tembory.summaries SELECT copy, version, through, part_chars, since, body, consolidator "
            "FROM tembory.summaries JOIN copies USING (conversation_id)"
        )
        connection.execute(index)


def settle(url: str) -> int:
    """Returns how many turns the database holds."""
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("VACUUM ANALYZE")
        connection.execute("CHECKPOINT")
        return int(connection.execute("SELECT count(*) FROM tembory.turns").fetchall()[0][0])


def measure(urls: dict[str, str], sizes: dict[str, int], recall: bool) -> dict[str, list[float]]:
    memories = {name: (ChatTurn if recall else ReadAndWrite)(url) for name, url in urls.items()}
    seconds: dict[str, list[float]] = {name: [] for name in urls}
    chance = random.Random(recall)
    for number in range(TURNS // 2):
        exchange = Exchange.make(f"new-{recall}-{number}")
        for name in chance.sample(list(urls), 2):
            conversation = f"chat-{chance.randrange(sizes[name])}"
            started = time.perf_counter()
            memories[name].turn(conversation, exchange)
            seconds[name].append(time.perf_counter() - started)
    return seconds


def measure_search(url: str, floor: Floor, conversations: int) -> dict[str, list[float]]:
    tembory, chance = Tembory(url), random.Random(0)
    orders = [f"ORD-{20_000_000 + number}" for number in range(100)]
    for number, order in enumerate(orders):
        tembory.conversation(f"chat-{chance.randrange(conversations)}").write(
            Turn(input=f"Where is {order}?")
        )
        floor.turn("chat", Exchange.make(str(number)))
    seconds = defaultdict(list)
    for order in orders:
        word = chance.choice([word for word in VOCABULARY if len(word) > 6])
        for name, query in {
            "An order number": order,
            "With a common word": f"{word} {order}",
            "The floor": "",
        }.items():
            exchange, started = Exchange.make(order), time.perf_counter()
            if query:
                assert any(order in result["text"] for result in tembory.search(query))
            else:
                floor.turn("chat", exchange)
            seconds[name].append(time.perf_counter() - started)
    return seconds


def report_memory(url: str, conversations: int) -> None:
    memory = ChatTurn(url)
    for number in range(conversations):
        for visit in range(2):
            memory.turn(f"chat-{number}", Exchange.make(f"visit-{number}-{visit}"))
        if number + 1 in (10, 100, 1000, conversations // 2, conversations):
            peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            print(f"After {number + 1:,} conversations: at most {peak_kib / 1024:.0f} MiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--conversations", type=int, default=10_000)
    sizes = {"small": ORIGINALS, "large": parser.parse_args().conversations}
    with scratch_server() as server:
        urls = {name: new_database(server, name) for name in sizes}
        for url in urls.values():
            memory = ReadAndWrite(url)
            for number in range(ORIGINALS):
                exchanges = [Exchange.make(f"{number}-{turn}") for turn in range(LENGTH)]
                memory.fill(f"chat-{number}", exchanges)
        multiply(urls["large"], sizes["large"])
        for name, url in urls.items():
            print(
                f"{name}: {settle(url):,} turns in {sizes[name]:,} conversations, {stored_bytes(url):,} bytes"
            )
        print(
            "| Read | Small, ms | Large, ms | Ratio | Small p99, ms | Large p99, ms |\n|---|---:|---:|---:|---:|---:|"
        )
        for label, recall in (("Read and write", False), ("chat.turn", True)):
            small, large = measure(urls, sizes, recall).values()
            means = f"{mean(small) * 1000:.2f} | {mean(large) * 1000:.2f} | {mean(large) / mean(small):.2f}"
            print(f"| {label} | {means} | {p99(small) * 1000:.1f} | {p99(large) * 1000:.1f} |")
        searches = measure_search(urls["large"], Floor(new_database(server, "floor")), sizes["large"])
        for label, seconds in searches.items():
            ratio = mean(seconds) / mean(searches["The floor"])
            print(
                f"{label}: {mean(seconds) * 1000:.2f} ms, p99 {p99(seconds) * 1000:.1f}, {ratio:.1f} times the floor"
            )
        report_memory(urls["large"], sizes["large"])


if __name__ == "__main__":
    main()
