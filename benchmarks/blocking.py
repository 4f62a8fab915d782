"""Does a crowd of blocking tools slow another conversation down?

In each of five waves, 300 conversations at once make a guarded call whose tool blocks for one second. From the
first claim to the last report, one more conversation, of 100 turns, is read with `aread` every 20 ms. The same
reads between the waves are the idle time.

    python benchmarks/blocking.py [--conversations 300]
"""

import argparse
import asyncio
import time
from statistics import mean, median, quantiles

from scratch import scratch_server

from tembory_nodes import Conversation, Tembory, Turn


async def timed_read(chat: Conversation) -> float:
    await asyncio.sleep(0.02)
    started = time.perf_counter()
    await chat.aread()
    return 1000 * (time.perf_counter() - started)


async def measure(tembory: Tembory, conversations: int) -> None:
    chat, guards = (
        tembory.conversation("reader"),
        [tembory.conversation(f"busy-{n}").guard for n in range(conversations)],
    )
    for number in range(100):
        chat.write(Turn(input=f"Question {number}. " * 20, output=f"Answer {number}. " * 40))
    chat.consolidate()
    idle, busy = [], []
    for wave in range(5):
        idle += [await timed_read(chat) for _ in range(50)]
        crowd = asyncio.gather(
            *(guard.arun("wait", {"wave": wave}, lambda claim: time.sleep(1)) for guard in guards)
        )
        while not crowd.done():
            busy.append(await timed_read(chat))
        assert {outcome.status for outcome in await crowd} == {"ran"}
    for name, of in (("median", median), ("mean", mean), ("p95", lambda times: quantiles(times, n=20)[-1])):
        print(
            f"{name:6}  idle {of(idle):6.2f} ms   busy {of(busy):6.2f} ms   ratio {of(busy) / of(idle):.2f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--conversations", type=int, default=300)
    options = parser.parse_args()
    with scratch_server() as url:
        asyncio.run(measure(Tembory(url), options.conversations))
