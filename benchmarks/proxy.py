"""What the proxy adds to a model call when idle, and whether it holds up under many conversations at once.

    python benchmarks/proxy.py [--conversations 200]

The gateway is a process of its own, on a pool of 10 connections to a PostgreSQL with fsync on. The client, the
scripted model and the database share the machine with it. Idle calls are interleaved with direct calls to the
model and with the library, so that the machine's noise hits all alike. Both the proxy and the library recall
old turns for each message, and have the scripted model write their summaries.

The exit status is 1 if the proxy adds more than 5 library reads and writes to a call, or the crowd has an error.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import takewhile
from pathlib import Path
from statistics import mean, median
from threading import Thread
from typing import Any
from urllib.parse import urlsplit

import psycopg
from scratch import new_database, scratch_server
from workload import Exchange

from tembory_nodes import Tembory, Turn
from tembory_nodes.testing import Call, Reply, Request, ScriptedModel

POOL_SIZE = 10
MAX_OVERHEAD = 5
IDLE_TURNS = 300
WARM_UP_TURNS = 20
ANSWER = Exchange.make("answer").answer
TEMBORY = Path(sys.executable).with_name("tembory")


def model(request: Request) -> Reply:
    """Books what it is asked to book, answers anything else, and takes 1 s if it is the slow one."""
    last = request.messages[-1]
    if "response_format" in request.body:
        events = [event["id"] for event in json.loads(last["content"])["events"]]
        return Reply(json.dumps({"summary": ANSWER, "acknowledged": events}))
    seconds = 1 if request.body["model"] == "slow" else 0
    if last["role"] == "user" and last["content"].startswith("Book "):
        return Reply(calls=[Call("book", {"slot": last["content"].split()[1]})], delay_seconds=seconds)
    return Reply(ANSWER, delay_seconds=seconds)


class Client:
    """On the standard library, whose own cost per call is small."""

    def __init__(self, url: str, key: str, conversation: str, model: str = "fast") -> None:
        self.connection = HTTPConnection(urlsplit(url).netloc, timeout=120)
        self.headers = {"authorization": f"Bearer {key}", "x-tembory-conversation": conversation}
        self.model = model
        self.tools_run = 0

    def turn(self, text: str, result: str = "") -> None:
        messages: list[Any] = [
            {"role": "system", "content": "You run a workshop."},
            {"role": "user", "content": text},
        ]
        while calls := (message := self.call(messages)).get("tool_calls"):
            self.tools_run += 1
            messages += [message, {"role": "tool", "tool_call_id": calls[0]["id"], "content": result}]

    def call(self, messages: list[Any]) -> Any:
        body = json.dumps({"model": self.model, "messages": messages}).encode()
        self.connection.request("POST", "/v1/chat/completions", body, self.headers)
        response = self.connection.getresponse()
        content = response.read()
        if response.status != 200:
            raise RuntimeError(f"{response.status}: {content[:300]!r}")
        return json.loads(content)["choices"][0]["message"]

    def close(self) -> None:
        self.connection.close()


@contextmanager
def gateway(database_url: str, upstream_url: str) -> Iterator[tuple[str, str]]:
    environment = os.environ | {"TEMBORY_URL": database_url, "TEMBORY_POOL_SIZE": str(POOL_SIZE)}
    key = subprocess.run(
        [TEMBORY, "keys", "create"], env=environment, capture_output=True, text=True, check=True
    )
    command = [TEMBORY, "serve", "--port", "0", "--upstream", upstream_url]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = "".join(takewhile(lambda line: not line.startswith("Proxy"), process.stderr or ()))
            url = re.search(r"http://\S+(?=/api)", said) or sys.exit(said)
            # A full pipe would stop the gateway, and its log says why a run failed.
            Thread(target=sys.stderr.writelines, args=[process.stderr], daemon=True).start()
            yield url[0], key.stdout.strip()
        finally:
            process.terminate()


def idle(url: str, key: str, upstream: ScriptedModel, library: Tembory, with_tool: bool) -> bool:
    proxied, direct = Client(url, key, f"idle-{with_tool}"), Client(upstream.url, "", "")
    chat = library.conversation(f"idle-{with_tool}")

    def read_and_write(text: str, exchange: Exchange) -> None:
        chat.read(text, agent_model=upstream.preset())
        chat.write(Turn(input=text, output=ANSWER, tools=exchange.as_turn().tools if with_tool else []))

    ways = {
        "proxy": lambda text, exchange: proxied.turn(text, exchange.result),
        "direct": lambda text, exchange: direct.turn(text, exchange.result),
        "library": read_and_write,
    }
    seconds: dict[str, list[float]] = defaultdict(list)
    for number in range(WARM_UP_TURNS + IDLE_TURNS):
        exchange = Exchange.make(str(number))
        for name, way in ways.items():
            started = time.perf_counter()
            way(f"Book {number} {exchange.message}" if with_tool else exchange.message, exchange)
            seconds[name].append(time.perf_counter() - started)
    print("Idle, a turn with one guarded tool (two calls):" if with_tool else "Idle, a turn of one call:")
    ratios = []
    for average in (median, mean):
        ms = {name: 1000 * average(values[WARM_UP_TURNS:]) for name, values in seconds.items()}
        added = (ms["proxy"] - ms["direct"]) / (2 if with_tool else 1)
        ratios.append(added / ms["library"])
        print(
            f"  {average.__name__:<7} the proxy adds {added:.1f} ms to a call, {ratios[-1]:.1f} times "
            f"a library read and write ({ms['library']:.1f} ms)"
        )
    return max(ratios) <= MAX_OVERHEAD


def crowd(url: str, key: str, database_url: str, count: int) -> bool:
    def converse(number: int) -> int:
        with closing(Client(url, key, f"crowd-{number}", "slow")) as client:
            client.turn("Book 09:30 please", "B-7")
            client.turn("Book 09:30 again", "B-8")
            return client.tools_run

    others = (
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() "
        "AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
    )
    started, peak = time.perf_counter(), 0
    with ThreadPoolExecutor(count) as pool, psycopg.connect(database_url, autocommit=True) as watcher:
        runs = [pool.submit(converse, number) for number in range(count)]
        while wait(runs, timeout=0.05).not_done:
            peak = max(peak, watcher.execute(others).fetchall()[0][0])
    seconds = time.perf_counter() - started
    errors = [error for run in runs if (error := run.exception())]
    bookings = sum(run.result() for run in runs if not run.exception())
    stored = Tembory(database_url)
    turns = sum(len(list(stored.conversation(f"crowd-{number}").turns())) for number in range(count))
    print(f"{count} conversations at once, each booking twice in two turns, with four model calls of 1 s:")
    print(
        f"  {seconds:.1f} s, {len(errors)} errors, {bookings} bookings, {turns} turns, {peak} connections at most"
    )
    for error in errors[:3]:
        print(f"  {error!r}")
    return not errors and (bookings, turns) == (count, 2 * count) and peak <= POOL_SIZE


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--conversations", type=int, default=200)
    count = parser.parse_args().conversations
    os.environ["TEMBORY_CONFIG"] = os.devnull
    with scratch_server() as server_url, ScriptedModel(model) as upstream:
        database_url = new_database(server_url, "gateway")
        library = Tembory(new_database(server_url, "library"))
        with gateway(database_url, upstream.url) as (url, key):
            met = [idle(url, key, upstream, library, with_tool) for with_tool in (False, True)]
            met.append(crowd(url, key, database_url, count))
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
