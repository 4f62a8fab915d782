"""The cost of a turn at each entry, beside the bare SQL floor and other memories.

    python benchmarks/cost.py [--relay] [--no-peers] [--only chat.turn] [--lengths 100 2000] [--chart FILE]

Everything runs on one PostgreSQL with fsync on, each contender in a database of its own. Their turns are
interleaved in a shuffled order, so that the machine's noise hits all alike. With --relay, each reaches the
database through a process that adds 1 ms each way and counts round trips.

The trimmed mean leaves out the slowest 5% of turns. The plain mean has them all, so also the writes that fold
search terms. The chat node and the proxy call a scripted model in another process, and the time of one bare
call to it is taken off theirs. Its summaries, every sixth turn, are not taken off. Bytes a turn are the larger
of the growth while measuring and the average before, since new rows may fill the room of vacuumed ones.
"""

import argparse
import gc
import json
import os
import random
import subprocess
import sys
import time
import venv
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack, nullcontext
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import entries
import psycopg
import services
from psycopg.conninfo import conninfo_to_dict
from scratch import new_database, scratch_server
from workload import Exchange, Floor, Memory

ROOT = Path(__file__).resolve().parent.parent
TURNS = 512  # A whole cycle of folding search terms.
SECONDS_PER_PEER = 12
RELAY_SECONDS = 0.001
FLOOR, HEADLINE, MODEL = "floor", "chat.turn", "the model alone"

Contenders = dict[str, Callable[[str], Memory]]


class Figure(NamedTuple):
    name: str
    length: int
    turns: int
    trimmed_ms: float
    trimmed_ratio: float
    mean_ratio: float
    p99_ratio: float
    round_trips: float
    stored_bytes: int
    sent_chars: int


def ours(model_url: str, running: ExitStack) -> Contenders:
    return {
        FLOOR: Floor,
        MODEL: partial(entries.ModelAlone, model_url=model_url),
        "read and write": entries.ReadAndWrite,
        HEADLINE: entries.ChatTurn,
        "with a guarded call": entries.GuardedTurn,
        "aturn": entries.AsyncTurn,
        "chat node": partial(entries.ChatNode, model_url=model_url),
        "proxy": partial(entries.Proxy, model_url=model_url, running=running),
        "gateway's client": partial(entries.GatewayClient, model_url=model_url, running=running),
    }


def stored_bytes(url: str) -> int:
    """Every table with its indexes and TOAST, and any dead rows in them."""
    with psycopg.connect(url) as connection:
        sizes = connection.execute("SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables")
        return int(sizes.fetchall()[0][0] or 0)


def p99(seconds: list[float]) -> float:
    return sorted(seconds)[len(seconds) * 99 // 100]


def trimmed_mean(seconds: list[float]) -> float:
    return mean(sorted(seconds)[: -(-len(seconds) * 95 // 100)])


class Run:
    """All contenders, in conversations of one length."""

    def __init__(
        self, server: str, contenders: Contenders, length: int, relay: services.Relay | None
    ) -> None:
        self.length, self.relay = length, relay
        self.urls = {name: new_database(server, f"cost_{length}_{n}") for n, name in enumerate(contenders)}
        self.memories = {
            name: memory
            for name, url in self.urls.items()
            if length <= (memory := contenders[name](relay.in_front_of(url) if relay else url)).longest
        }
        # Several conversations share the measured turns, so that each stays near the stated length.
        self.per_conversation = min(TURNS, max(8, length // 2))
        self.conversations = [f"chat-{number}" for number in range(-(-TURNS // self.per_conversation))]
        self.earlier = [Exchange.make(f"old{n}") for n in range(length - self.per_conversation // 2)]
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.sent_chars: Counter[str] = Counter()
        self.round_trips: Counter[str] = Counter()

    def figures(self, peers: Iterable[str]) -> list[Figure]:
        self.delay(0)
        self.fill()
        self.delay(RELAY_SECONDS)
        before = {name: stored_bytes(self.urls[name]) for name in self.memories}
        gc.collect()
        gc.freeze()
        for number in range(TURNS):
            exchange = Exchange.make(f"new{number}")
            for name in random.Random(number).sample(list(self.memories), len(self.memories)):
                seconds = self.seconds[name]
                if name not in peers or sum(seconds) < SECONDS_PER_PEER or len(seconds) < 5:
                    self.take_turn(name, self.conversations[number // self.per_conversation], exchange)
        return [self.figure(name, before[name]) for name in self.memories]

    def delay(self, seconds: float) -> None:
        if self.relay:
            self.relay.delay_seconds.value = seconds

    def fill(self) -> None:
        for name, memory in self.memories.items():
            for conversation in self.conversations:
                memory.fill(conversation, self.earlier)
            with psycopg.connect(self.urls[name], autocommit=True) as connection:
                connection.execute("VACUUM ANALYZE")
        for number in range(20):
            for memory in self.memories.values():
                memory.turn("warm-up", Exchange.make(f"warm-up{number}"))

    def take_turn(self, name: str, conversation: str, exchange: Exchange) -> None:
        if self.relay:
            self.relay.counted_database.value = str(conninfo_to_dict(self.urls[name])["dbname"]).encode()
        counted = self.relay.round_trips.value if self.relay else 0
        started = time.perf_counter()
        context = self.memories[name].turn(conversation, exchange)
        self.seconds[name].append(time.perf_counter() - started)
        self.round_trips[name] += self.relay.round_trips.value - counted if self.relay else 0
        if context is not None:
            payload = context() if callable(context) else context
            self.sent_chars[name] += len(json.dumps(payload, separators=(",", ":")))

    def figure(self, name: str, bytes_before: int) -> Figure:
        model = trimmed_mean(self.seconds[MODEL]) if self.memories[name].calls_model else 0
        seconds, floor = [each - model for each in self.seconds[name]], self.seconds[FLOOR]
        grown = (stored_bytes(self.urls[name]) - bytes_before) // len(seconds)
        filled = bytes_before // (len(self.earlier) * len(self.conversations)) if self.length >= 100 else 0
        return Figure(
            name,
            self.length,
            len(seconds),
            trimmed_mean(seconds) * 1000,
            trimmed_mean(seconds) / trimmed_mean(floor),
            mean(seconds) / mean(floor),
            p99(seconds) / mean(floor),
            self.round_trips[name] / len(seconds),
            max(grown, filled),
            self.sent_chars[name] // len(seconds),
        )


def draw(figures: list[Figure], peers: Iterable[str], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "cost", "font.family": "sans-serif"})
    chart, axes = pyplot.subplots(figsize=(7.5, 3.8), layout="constrained")
    for name in dict.fromkeys(figure.name for figure in figures if figure.name in (FLOOR, HEADLINE, *peers)):
        points = sorted((figure.length, figure.trimmed_ratio) for figure in figures if figure.name == name)
        lengths, ratios = zip(*points, strict=True)
        style = {
            FLOOR: {"color": "#888888", "linestyle": "--"},
            HEADLINE: {"color": "#0b7a6b", "linewidth": 2.5, "label": "tembory-nodes: chat.turn"},
        }.get(name, {})
        axes.plot(lengths, ratios, marker="o", markersize=3, **{"label": name, "linewidth": 1.2} | style)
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
        wanted: list[str | Path] = ["-r", ROOT / "benchmarks/peers.txt", "-e", f"{ROOT}[gateway]"]
        subprocess.run([python, "-m", "pip", "install", "-q", *wanted], check=True)
        (folder / "ready").touch()
    return subprocess.run([python, *sys.argv]).returncode


def row(figure: Figure) -> str:
    ratios = (figure.trimmed_ratio, figure.mean_ratio, figure.p99_ratio)
    cells = [f"{figure.length:,}", figure.name, str(figure.turns), f"{figure.trimmed_ms:,.2f}"]
    cells += [
        *(f"{ratio:,.1f}" for ratio in ratios),
        f"{figure.round_trips:.2f}" if figure.round_trips else "",
    ]
    return f"| {' | '.join(cells)} | {figure.stored_bytes:,} | {figure.sent_chars:,} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--lengths", type=int, nargs="+", default=[10, 100, 2000, 10_000])
    parser.add_argument("--relay", action="store_true")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--only", nargs="+", help="these contenders, beside the floor")
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    os.environ["TEMBORY_CONFIG"] = os.devnull
    peers: Contenders = {}
    if not options.no_peers:
        if find_spec("mem0") is None:
            sys.exit(run_among_peers())
        from peers import PEERS as peers

    print(
        "| Turns | Memory | Measured | Trimmed mean, ms | × floor | Mean, × floor | p99, × floor "
        "| Round trips | Bytes a turn | Characters sent |"
    )
    print("|---:|---|" + "---:|" * 8)
    figures = []
    with (
        scratch_server() as server,
        services.scripted_model() as model_url,
        services.relay(server) if options.relay else nullcontext() as relay,
    ):
        for length in options.lengths:
            with ExitStack() as running:
                contenders = ours(model_url, running) | peers
                if options.only:
                    contenders = {name: contenders[name] for name in (FLOOR, MODEL, *options.only)}
                measured = Run(server, contenders, length, relay).figures(peers)
            print(*map(row, measured), sep="\n", flush=True)
            figures += measured
    if options.chart:
        draw(figures, peers, options.chart)


if __name__ == "__main__":
    main()
