"""The cost of a turn (one read, one durable write), beside the bare SQL floor and other memories.

    python benchmarks/cost.py [--chart docs/images/cost.svg] [--no-peers] [--lengths 10 100]

Everything runs on one PostgreSQL with fsync on, each contender in a database of its own. Their turns are
interleaved in a shuffled order, so that the machine's noise hits all alike. Means are plain means: ours
include the reads that consolidate and the writes that fold search terms. Bytes a turn are the larger of the
growth while measuring and the average before, since new rows may fill the room of vacuumed ones.
"""

import argparse
import gc
import json
import random
import subprocess
import sys
import time
import venv
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import psycopg
from scratch import new_database, scratch_server
from workload import Exchange, Floor, GuardedCall, Memory, Ours

ROOT = Path(__file__).resolve().parent.parent
TURNS = 512  # A whole cycle of folding search terms.
SECONDS_PER_CONTENDER = 12
CONTENDERS: dict[str, Callable[[str], Memory]] = {
    "floor": Floor,
    "tembory": Ours,
    "tembory with recall": partial(Ours, recall=True),
    "tembory guarded call": GuardedCall,
}


class Figure(NamedTuple):
    name: str
    length: int
    turns: int
    mean_ms: float
    mean_ratio: float
    p99_ratio: float
    stored_bytes: int
    sent_chars: int


def stored_bytes(url: str) -> int:
    """Every table with its indexes and TOAST, and any dead rows in them."""
    with psycopg.connect(url) as connection:
        sizes = connection.execute("SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables")
        return int(sizes.fetchall()[0][0] or 0)


def p99(seconds: list[float]) -> float:
    return sorted(seconds)[len(seconds) * 99 // 100]


def measure(server: str, contenders: dict[str, Callable[[str], Memory]], length: int) -> list[Figure]:
    urls = {name: new_database(server, f"cost_{length}_{place}") for place, name in enumerate(contenders)}
    memories = {name: make(urls[name]) for name, make in contenders.items()}
    memories = {name: memory for name, memory in memories.items() if length <= memory.longest}
    # Several conversations share the measured turns, so that each stays near the stated length.
    per_conversation = min(TURNS, max(8, length // 2))
    conversations = [f"chat-{number}" for number in range(-(-TURNS // per_conversation))]
    earlier = [Exchange.make(f"old{number}") for number in range(length - per_conversation // 2)]
    for name, memory in memories.items():
        memory.turn("warm-up", Exchange.make("warm-up"))
        for conversation in conversations:
            memory.fill(conversation, earlier)
        with psycopg.connect(urls[name], autocommit=True) as connection:
            connection.execute("VACUUM ANALYZE")
    before = {name: stored_bytes(urls[name]) for name in memories}
    gc.collect()
    gc.freeze()

    seconds, sent = defaultdict(list), defaultdict(list)
    for number in range(TURNS):
        exchange, conversation = Exchange.make(f"new{number}"), conversations[number // per_conversation]
        for name in random.Random(number).sample(list(memories), len(memories)):
            if sum(seconds[name]) > SECONDS_PER_CONTENDER and len(seconds[name]) >= 5:
                continue
            started = time.perf_counter()
            context = memories[name].turn(conversation, exchange)
            seconds[name].append(time.perf_counter() - started)
            sent[name].append(
                len(json.dumps(context() if callable(context) else context, separators=(",", ":")))
            )
            del context
    floor = mean(seconds["floor"])
    return [
        Figure(
            name,
            length,
            len(seconds[name]),
            mean(seconds[name]) * 1000,
            mean(seconds[name]) / floor,
            p99(seconds[name]) / floor,
            max(
                (stored_bytes(urls[name]) - before[name]) // len(seconds[name]),
                before[name] // (len(earlier) * len(conversations)) if length >= 100 else 0,
            ),
            round(mean(sent[name])),
        )
        for name in memories
    ]


def draw(figures: list[Figure], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "cost", "font.family": "sans-serif"})
    chart, axes = pyplot.subplots(figsize=(7.5, 3.8), layout="constrained")
    for name in dict.fromkeys(figure.name for figure in figures if "guarded" not in figure.name):
        lengths, ratios = zip(*((f.length, f.mean_ratio) for f in figures if f.name == name), strict=True)
        style = {"color": "#0b7a6b", "linewidth": 2.5} if name.startswith("tembory") else {"linewidth": 1.2}
        style |= {"color": "#888888"} if name == "floor" else {}
        dashed = "--" if name in ("floor", "tembory with recall") else "-"
        axes.plot(lengths, ratios, dashed, marker="o", markersize=3, label=name, **style)
    axes.set(
        xscale="log",
        yscale="log",
        xlabel="Turns in the conversation",
        ylabel="Time per turn, × the SQL floor",
    )
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    chart.legend(loc="outside right center", frameon=False)
    chart.savefig(path, metadata={"Date": None})


def run_among_peers() -> int:
    """Peers bring hundreds of packages, so they get an environment of their own, which is kept."""
    folder = ROOT / "build" / "peers"
    python = folder / "bin" / "python"
    if not (folder / "ready").exists():
        venv.create(folder, with_pip=True, clear=True)
        subprocess.run(
            [python, "-m", "pip", "install", "-q", "-r", ROOT / "benchmarks/peers.txt", "-e", ROOT],
            check=True,
        )
        (folder / "ready").touch()
    return subprocess.run([python, *sys.argv]).returncode


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--lengths", type=int, nargs="+", default=[10, 100, 1000, 10_000])
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    contenders = dict(CONTENDERS)
    if not options.no_peers:
        if find_spec("mem0") is None:
            sys.exit(run_among_peers())
        from peers import PEERS

        contenders |= PEERS

    figures = []
    print(
        "| Turns | Memory | Measured | Mean, ms | Mean, × floor | p99, × floor | Bytes a turn | Characters sent |"
    )
    print("|---:|---|---:|---:|---:|---:|---:|---:|")
    with scratch_server() as server:
        for length in options.lengths:
            for f in measure(server, contenders, length):
                figures.append(f)
                times = f"{f.mean_ms:,.2f} | {f.mean_ratio:,.1f} | {f.p99_ratio:,.1f}"
                cells = f"{times} | {f.stored_bytes:,} | {f.sent_chars:,}"
                print(f"| {length:,} | {f.name} | {f.turns} | {cells} |", flush=True)
    if options.chart:
        draw(figures, options.chart)


if __name__ == "__main__":
    main()
