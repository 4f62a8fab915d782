"""Cancelling at any await leaves no lease held, no finished turn lost, and no action wrongly unknown."""

import asyncio
import random
import threading
import time
from collections import Counter
from dataclasses import dataclass

from tembory_nodes import Tembory, arun_node
from tests.guarantees.drivers import GUARD, MEMORY
from tests.support import eventually, leases

SEED, TRIES = 20261225, 1000


@dataclass
class Try:
    name: str
    kind: str
    began: bool = False
    ended: bool = False
    answered: bool = False
    cancelled: bool = False

    async def async_tool(self, claim):
        self.began = True
        await asyncio.sleep(0.002)
        self.ended = True

    def blocking_tool(self, claim):
        self.began = True
        time.sleep(0.002)
        self.ended = True

    async def work(self, tembory, chat):
        tool = {
            "async": self.async_tool,
            "blocking": self.blocking_tool,
            "lambda": lambda c: self.async_tool(c),
        }
        entry, _, style = self.kind.partition(" ")
        if entry == "turn":
            async with chat.aturn(self.name, key=self.name) as turn:
                await turn.guard.arun("pay", {"try": self.name}, tool[style])
                turn.output, self.answered = "Paid.", True
        elif entry == "call":
            await chat.guard.arun("pay", {"try": self.name}, tool[style])
        else:
            node = (
                (MEMORY, {"operation": "open"})
                if style == "open"
                else (GUARD, {"tool": "pay", "arguments": {"try": self.name}})
            )
            return await arun_node(
                *node, [{"sessionId": chat.id, "chatInput": self.name}], credentials={"temboryApi": tembory}
            )


async def cancel_at_random(tembory, chat, attempt, chance):
    task = asyncio.create_task(attempt.work(tembory, chat))
    await asyncio.wait([task], timeout=chance.random() ** 2 * 0.06)
    for _ in range(chance.choice([1, 1, 2, 5])):  # A timeout inside a task group cancels more than once.
        task.cancel()
        await asyncio.sleep(chance.choice([0, 0.001]))
    [outlets] = await asyncio.gather(task, return_exceptions=True)
    attempt.cancelled = task.cancelled()
    assert attempt.cancelled or not isinstance(outlets, BaseException), outlets
    if not attempt.cancelled and outlets:  # The node's output has arrived, so it is ours to end.
        item = outlets["default"][0]["json"]
        if "temboryTurn" in item:
            await asyncio.to_thread(lambda: chat.resume_turn(item["temboryTurn"]).release())
        else:
            attempt.began = attempt.ended = True
            await arun_node(GUARD, {"operation": "report"}, [item], credentials={"temboryApi": tembory})


def test_a_thousand_cancellations_leave_nothing_held_lost_or_wrongly_unknown(tembory, database_url):
    chance = random.Random(SEED)
    kinds = [
        f"{entry} {style}" for entry in ("turn", "turn", "call") for style in ("async", "blocking", "lambda")
    ]
    tries = []

    async def lane(chat):
        while sum(attempt.cancelled for attempt in tries) < TRIES:
            tries.append(
                attempt := Try(f"try-{len(tries)}", chance.choice([*kinds, "node open", "node claim"]))
            )
            await cancel_at_random(tembory, chat, attempt, chance)

    async def lanes():  # Two to a conversation, so that turns are also cancelled while they wait.
        await asyncio.gather(*(lane(tembory.conversation(f"chat-{number // 2}")) for number in range(4)))

    asyncio.run(lanes())

    eventually(
        lambda: leases(database_url, tembory.project) == 0 and not tembory.actions("running"), seconds=15
    )
    statuses = {action.arguments["try"]: action.status for action in tembory.actions(limit=100_000)}
    stored = [turn for number in range(2) for turn in tembory.conversation(f"chat-{number}").turns()]
    assert sorted(turn.input for turn in stored if turn.status == "completed") == sorted(
        attempt.name for attempt in tries if attempt.answered
    )
    for attempt in tries:
        expected = "succeeded" if attempt.ended else "unknown" if attempt.began else None
        assert statuses.get(attempt.name) == expected, attempt
    # The cancellations fell before a tool, inside one, after it, and after the answer.
    places = Counter((one.began, one.ended, one.answered) for one in tries if one.cancelled)
    assert len(places) == 4, places


def test_blocking_tools_hold_up_no_other_conversation(tembory):
    count = 64  # Twice the most that asyncio's own pool has.
    all_began, may_end = threading.Barrier(count + 1, timeout=60), threading.Event()

    def block(claim):
        all_began.wait()
        may_end.wait(60)

    async def read_meanwhile():
        slow = asyncio.gather(
            *(tembory.conversation(f"slow-{n}").guard.arun("wait", {}, block) for n in range(count))
        )
        await asyncio.to_thread(all_began.wait)
        context = await tembory.conversation("quick").aread()
        was_blocked = not slow.done()
        may_end.set()
        return context.payload, was_blocked, {outcome.status for outcome in await slow}

    assert asyncio.run(read_meanwhile()) == ([], True, {"ran"})


def test_gathered_turns_run_in_the_order_in_which_they_were_started(tembory):
    texts = list("abcde")

    async def answer(chat, text):
        async with chat.aturn(text):
            await asyncio.sleep(0)

    async def burst(chat):
        await asyncio.gather(*(answer(chat, text) for text in texts))
        return [turn.input for turn in chat.turns()]

    assert [asyncio.run(burst(tembory.conversation(f"chat-{number}"))) for number in range(10)] == [
        texts
    ] * 10


def test_one_thread_keeps_the_time_for_all_leases(project):
    chats = [Tembory(lease_seconds=60).conversation(f"chat-{number}") for number in range(3)]
    with chats[0].turn("Hi"), chats[1].turn("Hi"), chats[2].turn("Hi"):
        assert [thread.name for thread in threading.enumerate()].count("tembory-heartbeat") == 1
