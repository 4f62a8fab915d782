"""Probable repeats: how many are held, and what a claim costs as the ledger grows.

    python benchmarks/similar.py [PAIRS.json]

A pair is two calls of a tool, and whether the second repeats the first. For the cost, two conversations that hold 10
and 10,000 earlier actions of the same tool take turns at a new claim, which is then taken back.
"""

import argparse
import json
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

from scratch import scratch_server

from tembory_nodes import Tembory, ToolPolicy

SIZES = (10, 10_000)
CLAIMS = 300
MAX_GROWTH = 1.5
WORDS = [
    f"{start}{middle}{end}"
    for start in "bdfgklmprst"
    for middle in ("ala", "eko", "imu", "oru")
    for end in "nrlk"
]


def mail(number: int, random: Random) -> dict[str, Any]:
    body = f"Hello, your order {number} has left our warehouse and should be with you soon."
    return {"to": f"customer{number}@example.com", "subject": f"Order {number} has shipped", "body": body}


def note(number: int, random: Random) -> dict[str, Any]:
    """All have the same hard values, so the index tells none apart."""
    return {"channel": "#notes", "text": " ".join(random.sample(WORDS, 8))}


def score(tembory: Tembory, path: Path) -> None:
    held, total = Counter[bool](), Counter[bool]()
    for number, pair in enumerate(json.loads(path.read_bytes())):
        guard = tembory.conversation(f"pair-{number}").guard
        outcomes = [guard.run(pair["tool"], pair[call], lambda _: "ok") for call in ("first", "second")]
        held[pair["same"]] += outcomes[1].status != "ran"
        total[pair["same"]] += 1
    print(f"Held {held[True]} of {total[True]} repeats, and {held[False]} of {total[False]} others.")


def growth(tembory: Tembory, call: Callable[[int, Random], dict[str, Any]]) -> float:
    random = Random(0)
    guards = {size: tembory.conversation(f"{call.__name__}-{size}").guard for size in SIZES}
    for size, guard in guards.items():
        for number in range(size):
            guard.run("send", call(number, random), lambda _: "ok", force=True)
    times: dict[int, list[float]] = {size: [] for size in SIZES}
    for number in range(max(SIZES), max(SIZES) + CLAIMS):
        arguments = call(number, random)
        for size, guard in guards.items():
            started = time.perf_counter()
            outcome = guard.claim("send", arguments)
            times[size].append(time.perf_counter() - started)
            guard.withdraw(outcome.claim)
    few, many = (1000 * statistics.median(times[size]) for size in SIZES)
    print(
        f"A {call.__name__}: {few:.2f} ms after {SIZES[0]}, {many:.2f} ms after {SIZES[1]:,}: {many / few:.2f} times"
    )
    return many / few


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    default = Path(__file__).parents[1] / "fixtures" / "reworded_calls.json"
    parser.add_argument("pairs", type=Path, nargs="?", default=default)
    with scratch_server() as url, Tembory(url, policies={"*": ToolPolicy(similar="ask")}) as tembory:
        score(tembory, parser.parse_args().pairs)
        return int(max(growth(tembory, mail), growth(tembory, note)) > MAX_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
