"""Does a crowd of blocking tools slow another conversation down?

300 conversations each run turn after turn with a guarded tool that blocks for one second, their starts spread
over that second. Meanwhile one more conversation, of 100 turns, is read with `aread` every 20 ms. The same reads
before and after, with nothing else running, are the idle time.

    python benchmarks/blocking.py [--conversations 300] [--tool-calls-per-turn 1]
"""

import argparse
import asyncio
import time
from statistics import mean, median, quantiles

from scratch import scratch_server

from tembory_nodes import Conversation, Tembory, Turn


async def read_times(chat: Conversation, count: int) -> list[float]:
    times = []
    for _ in range(count):
        started = time.perf_counter()
        await chat.aread()
        times.append(1000 * (time.perf_counter() - started))
        await asyncio.sleep(0.02)
    return times


async def keep_blocking(chat: Conversation, delay: float, calls: int, stop: asyncio.Event) -> int:
    await asyncio.sleep(delay)
    done = 0
    while not stop.is_set():
        async with chat.aturn("Look it up") as turn:
            for _ in range(calls):
                await turn.guard.arun("look_up", {"number": (done := done + 1)}, lambda claim: time.sleep(1))
                if stop.is_set():
                    break
    return done


async def measure(tembory: Tembory, conversations: int, calls: int) -> None:
    chat, stop = tembory.conversation("reader"), asyncio.Event()
    for number in range(100):
        chat.write(Turn(input=f"Question {number}. " * 20, output=f"Answer {number}. " * 40))
    chat.consolidate()
    idle = await read_times(chat, 150)
    crowd = asyncio.gather(
        *(
            keep_blocking(tembory.conversation(f"busy-{number}"), number / conversations, calls, stop)
            for number in range(conversations)
        )
    )
    await asyncio.sleep(3)
    busy = await read_times(chat, 300)
    stop.set()
    print(f"{sum(await crowd):,} tool calls ran.")
    idle += await read_times(chat, 150)
    for name, of in (("median", median), ("mean", mean), ("p95", lambda times: quantiles(times, n=20)[-1])):
        print(
            f"{name:6}  idle {of(idle):6.2f} ms   busy {of(busy):6.2f} ms   ratio {of(busy) / of(idle):.2f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--conversations", type=int, default=300)
    parser.add_argument("--tool-calls-per-turn", type=int, default=1)
    options = parser.parse_args()
    with scratch_server() as url:
        asyncio.run(measure(Tembory(url), options.conversations, options.tool_calls_per_turn))
