"""What the proxy adds to a model call, how many turns a second it serves, and whether it holds up in a crowd.

    python benchmarks/proxy.py [--conversations 200] [--against PYTHON]

The gateway runs on a PostgreSQL with fsync on, and shares the machine with that, the clients and the scripted model.
Idle calls are interleaved with direct calls to the model and with the library, so that the machine's noise hits all
alike. Both the proxy and the library recall old turns for each message, and have the model write their summaries.

For the throughput, 16 clients each take turns in a conversation of their own, without a pause. The gateways take
their bouts in alternation. --against names the Python of an environment with another version, to compare with.

The exit status is 1 if the proxy adds more than 5 library reads and writes to a call, if the crowd has an error, or
if neither 1 nor 2 workers serve 1.5 times the turns a second of the other version.
"""

import argparse
import os
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from statistics import mean, median

import psycopg
import services
from entries import ModelClient
from scratch import new_database, scratch_server
from workload import Exchange

from tembory_nodes import Tembory, Turn
from tembory_nodes.contract.settings import Settings

MAX_OVERHEAD = 5
IDLE_TURNS, WARM_UP_TURNS = 300, 20
CLIENTS, BOUTS, TURNS_PER_BOUT = 16, 5, 18
LEAST_GAIN = 1.5
OTHER_VERSION = "the other version"


def idle(gateway: services.Gateway, model_url: str, library: Tembory, with_tool: bool) -> bool:
    conversation = f"idle-{with_tool}"
    proxied, direct = ModelClient(gateway.url, gateway.key), ModelClient(model_url)
    chat = library.conversation(conversation)
    preset = {"provider": "openai-compatible", "baseUrl": model_url, "model": "fast"}

    def read_and_write(text: str, exchange: Exchange) -> None:
        chat.read(text, agent_model=preset)
        chat.write(
            Turn(input=text, output=exchange.answer, tools=exchange.as_turn().tools if with_tool else [])
        )

    ways = {
        "proxy": lambda text, exchange: proxied.turn(conversation, text, exchange.result),
        "direct": lambda text, exchange: direct.turn(conversation, text, exchange.result),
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


def crowd(gateway: services.Gateway, database_url: str, count: int) -> bool:
    def converse(number: int) -> int:
        with closing(ModelClient(gateway.url, gateway.key, "slow")) as client:
            client.turn(f"crowd-{number}", "Book 09:30 please", "B-7")
            client.turn(f"crowd-{number}", "Book 09:30 again", "B-8")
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
    return not errors and (bookings, turns) == (count, 2 * count) and peak <= Settings.load().pool_size


def bout(gateway: services.Gateway, number: int) -> float:
    """Returns the turns a second. Each bout connects anew, so that the clients spread over the workers."""
    messages = [Exchange.make(f"{number}-{turn}").message for turn in range(TURNS_PER_BOUT)]

    def converse(conversation: int) -> None:
        with closing(ModelClient(gateway.url, gateway.key)) as client:
            for message in messages:
                client.turn(f"busy-{conversation}", message)

    started = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(converse, range(CLIENTS)))
    return CLIENTS * TURNS_PER_BOUT / (time.perf_counter() - started)


def throughput(server_url: str, model_url: str, other_python: str | None) -> bool:
    setups = {"1 worker": (sys.executable, []), "2 workers": (sys.executable, ["--workers", "2"])}
    if other_python:
        setups[OTHER_VERSION] = (other_python, [])
    with ExitStack() as running:
        gateways = {
            name: running.enter_context(
                services.gateway(
                    new_database(server_url, f"busy_{number}"), model_url, *options, python=python
                )
            )
            for number, (name, (python, options)) in enumerate(setups.items())
        }
        bouts = [{name: bout(one, number) for name, one in gateways.items()} for number in range(1 + BOUTS)]
    rates = {name: median(each[name] for each in bouts[1:]) for name in gateways}  # The first only warms up.
    print(f"{CLIENTS} clients without a pause, the median of {BOUTS} bouts:")
    for name, rate in rates.items():
        gain = f", {rate / rates[OTHER_VERSION]:.2f} times the other version" if other_python else ""
        print(f"  {name:<18} {rate:.0f} turns a second{'' if name == OTHER_VERSION else gain}")
    return max(rates.values()) >= LEAST_GAIN * rates.get(OTHER_VERSION, 0)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--conversations", type=int, default=200)
    parser.add_argument("--against", metavar="PYTHON")
    options = parser.parse_args()
    os.environ["TEMBORY_CONFIG"] = os.devnull
    with scratch_server() as server_url, services.scripted_model() as model_url:
        database_url = new_database(server_url, "gateway")
        library = Tembory(new_database(server_url, "library"))
        with services.gateway(database_url, model_url) as gateway:
            met = [idle(gateway, model_url, library, with_tool) for with_tool in (False, True)]
            met.append(crowd(gateway, database_url, options.conversations))
        met.append(throughput(server_url, model_url, options.against))
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
