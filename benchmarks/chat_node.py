"""The chat node's cost over a bare httpx call, and how parse_reply's time grows with hostile input.

python benchmarks/chat_node.py
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import httpx
import services

from tembory_nodes import parse_reply, run_node

CALLS = 1000
MAX_COST = 3
MAX_GROWTH = 8  # For four times the input. Linear time gives 4, and quadratic time 16.
PROMPT = "Which slot is free on Friday? " * 10
FLOODS = ["{", "}", "[", "[ ", '{"a":', '{"a":"', "<", "<a>", "<a ", "</a>", "`", "```\n", "```a\n", "{<`"]


def seconds(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    started = clock()
    work()
    return clock() - started


def node_cost(model_url: str) -> float:
    preset = {"provider": "openai-compatible", "baseUrl": model_url, "model": "fast"}
    parameters = {"preset": preset, "text": "={{ $json.text }}", "dataVariable": "answer"}
    body = {"model": preset["model"], "messages": [{"role": "user", "content": PROMPT}]}

    def through_node() -> None:
        outlets = run_node("temboryAiChat", parameters, [{"json": {"text": PROMPT}}])
        assert outlets["default"][0]["json"]["answer"]["text"]

    with httpx.Client() as client:

        def bare() -> None:
            answer = client.post(f"{preset['baseUrl']}/chat/completions", json=body).json()
            assert answer["choices"][0]["message"]["content"]

        pairs = [(seconds(bare), seconds(through_node)) for _ in range(CALLS)]
    floor, node = (statistics.median(times) for times in zip(*pairs, strict=True))
    print(
        f"Median of {CALLS} calls: httpx {floor * 1000:.2f} ms, node {node * 1000:.2f} ms, {node / floor:.2f}x"
    )
    return node / floor


def parse_growth(unit: str) -> float:
    # The closing tag keeps the XML scan from being skipped.
    texts = [unit * (size // len(unit)) + "</z>" for size in (2_500_000, 10_000_000)]
    small, large = (seconds(partial(parse_reply, text), time.process_time) for text in texts)
    print(f"{unit!r:10} 2.5 MB {small:5.2f} s, 10 MB {large:5.2f} s of CPU, {large / small:.1f}x")
    return large / small


if __name__ == "__main__":
    with services.scripted_model() as url:
        cost = node_cost(url)
    growth = max(map(parse_growth, FLOODS))
    sys.exit(cost > MAX_COST or growth > MAX_GROWTH)
