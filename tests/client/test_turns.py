import asyncio
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tembory_nodes import Tembory, ToolFailed, ToolPolicy
from tests.support import TURN_LEASES, eventually, leases, outlive_lease, race, refused, shown, sql

BOOKING = ToolPolicy(reset_by=["cancel"])


def test_a_turn_stores_its_guarded_calls_in_order(chat):
    with chat.turn("Book and price", key="m1", format="text") as turn:
        assert turn.context.payload == ""
        turn.guard.run("book", {"slot": 1}, lambda claim: {"ref": "B-7"})
        turn.guard.run("price", {}, lambda claim: 45, policy=ToolPolicy(kind="read"))
        turn.output = "Done."
    [stored] = chat.turns()
    assert [(call.name, call.result, call.round, call.metadata) for call in stored.tools] == [
        ("book", {"ref": "B-7"}, 0, {}),
        ("price", 45, 1, {}),
    ]
    assert (turn.receipt.revision, stored.output) == (1, "Done.")
    assert shown(chat).count("B-7") == 1


def test_a_message_delivered_twice_at_once_gives_one_turn_and_one_effect(chat, tmp_path):
    def handle(_):
        with chat.turn("Book", key="wamid.T1") as turn:
            if not turn.duplicate:
                turn.guard.run("book", {}, lambda claim: (tmp_path / str(os.getpid())).touch())
                turn.output = "Booked."
        return turn.duplicate, turn.output

    assert sorted(race(2, handle)) == [(False, "Booked."), (True, "Booked.")]
    assert len(list(tmp_path.iterdir())) == 1
    with chat.turn("Book", key="wamid.T2") as turn:
        assert not turn.duplicate
    assert len(list(chat.turns())) == 2


def test_a_duplicate_can_neither_act_nor_answer(chat):
    with chat.turn("Hi", key="m1"):
        pass
    with chat.turn("Hi", key="m1") as turn:
        refused("duplicate_turn", getattr, turn, "guard")
        refused("duplicate_turn", setattr, turn, "output", "again")
    assert (turn.receipt.revision, turn.receipt.duplicate) == (1, True)


def test_quick_messages_run_in_their_order_and_each_sees_those_before(tembory, chat, database_url):
    def answer(message):
        with chat.turn(message, format="text") as turn:
            return turn.context.payload

    messages = ["no, Saturday", "or Sunday", "Monday then"]
    with ThreadPoolExecutor() as pool, chat.turn("book Friday"):
        waiting = []
        for message in messages:
            waiting.append(pool.submit(answer, message))
            eventually(lambda: leases(database_url, tembory.project) == len(waiting) + 1)
        with tembory.conversation("another").turn("Hi", wait_seconds=0):
            refused("conversation_busy", chat.open_turn, "impatient", wait_seconds=0)
    assert [turn.input for turn in chat.turns()] == ["book Friday", *messages]
    assert "book Friday" in waiting[0].result()
    assert "or Sunday" in waiting[2].result()
    assert leases(database_url, tembory.project) == 0


def test_a_turn_that_raises_is_stored_as_failed_and_its_key_stays_free(chat):
    def attempt():
        with chat.turn("Refund 12", key="m1") as turn:
            turn.guard.run("refund", {"order": 12}, lambda claim: "F-1")
            raise RuntimeError("The model at https://example.com/v1?key=sk-123 is down")

    with pytest.raises(RuntimeError):
        attempt()
    with chat.turn("Refund 12", key="m1") as turn:
        assert turn.guard.run("refund", {"order": 12}, pytest.fail).result == "F-1"
    failed, completed = chat.turns()
    assert (failed.status, failed.tools[0].result, completed.status) == ("failed", "F-1", "completed")
    assert failed.metadata == {"error": "RuntimeError: The model at https://example.com/v1?key=*** is down"}


def test_a_write_that_fails_after_the_tool_ran_loses_neither_the_call_nor_the_guard(empty_database_url):
    chat, refunds = Tembory(empty_database_url).conversation("chat"), []

    def attempt():
        with chat.turn("Refund 12", key="m1") as turn:
            turn.guard.run("refund", {"order": 12}, lambda claim: refunds.append(12) or "F-1")

    chat.read()
    sql(empty_database_url, "ALTER TABLE tembory.turns ADD CONSTRAINT broken CHECK (false)")
    with pytest.raises(ValueError, match="broken"):
        attempt()
    assert "F-1" in shown(chat)
    sql(empty_database_url, "ALTER TABLE tembory.turns DROP CONSTRAINT broken")
    attempt()
    assert refunds == [12]
    assert [call.result for turn in chat.turns() for call in turn.tools] == ["F-1"]
    assert shown(chat).count("F-1") == 1


def test_a_turn_that_books_cancels_and_is_killed_is_retried_without_either(project, tmp_path):
    chat, log = Tembory(lease_seconds=0.5).conversation("chat"), tmp_path / "effects"

    def attempt(then):
        with chat.turn("Book, then cancel", key="m1") as turn:
            for tool in ("book", "cancel"):
                turn.guard.run(tool, {}, lambda _, tool=tool: append(log, tool), policy=BOOKING)
            then()

    if (pid := os.fork()) == 0:
        attempt(lambda: os.kill(os.getpid(), signal.SIGKILL))
    os.waitpid(pid, 0)
    attempt(lambda: None)
    assert log.read_text() == "book cancel "
    assert chat.guard.run("book", {}, lambda _: append(log, "book"), policy=BOOKING).status == "ran"


def append(path, word):
    with path.open("a") as file:
        file.write(f"{word} ")


def test_a_retry_gets_each_recorded_answer_in_order_and_tries_a_last_failure_anew(chat):
    def book(guard, result):
        def tool(claim):
            if result is None:
                raise ToolFailed("No seats")
            return result

        try:
            return guard.run("book", {}, tool, policy=BOOKING).result
        except ToolFailed as error:
            return str(error)

    def script(results):
        guard = chat.guard.within("m1")
        answers = [book(guard, results[0]), book(guard, results[1]), book(guard, results[2])]
        guard.run("cancel", {}, lambda claim: "cancelled")
        return [*answers, book(guard, results[3])]

    assert script([None, "B-1", "twice", None]) == ["No seats", "B-1", "B-1", "No seats"]
    assert script(["twice", "twice", "twice", "B-2"]) == ["No seats", "B-1", "B-1", "B-2"]


def test_a_call_answered_by_an_earlier_turn_stays_answered_in_the_retry(chat):
    chat.guard.run("book", {}, lambda claim: "B-1", policy=BOOKING)
    for _ in range(2):
        guard = chat.guard.within("m2")
        assert guard.run("book", {}, pytest.fail, policy=BOOKING).result == "B-1"
        guard.run("cancel", {}, lambda claim: "cancelled")


def test_a_holder_that_lost_its_lease_can_neither_act_nor_write(chat):
    late = chat.open_turn("First", lease_seconds=0.05)
    with chat.turn("Second"):
        refused("lease_lost", late.guard.run, "book", {}, pytest.fail)
    refused("lease_lost", late.finish)
    assert [turn.input for turn in chat.turns()] == ["Second"]


def test_a_slow_turn_that_is_alive_keeps_its_lease(project, database_url):
    chat = Tembory(lease_seconds=1.5).conversation("chat")
    with chat.turn("Slow"):
        outlive_lease(database_url, project, TURN_LEASES)
        refused("conversation_busy", chat.open_turn, "Next", wait_seconds=0)


def test_a_turn_goes_on_in_another_process_from_its_ticket(chat):
    first = chat.open_turn("Book", key="m1", holder="run-7")
    turn = chat.open_turn("Book", key="m1", holder="run-7", wait_seconds=0)
    refused("lease_lost", first.finish)
    claim = turn.guard.claim("book", {"slot": 1}).claim
    ticket = json.loads(json.dumps(turn.ticket()))

    def finish(_):
        resumed = chat.resume_turn(ticket)
        resumed.guard.report(claim, "B-7")
        return resumed.finish()

    assert race(1, finish)[0].revision == 1
    assert chat.resume_turn(ticket).duplicate
    assert next(chat.turns()).tools[0].result == "B-7"


def test_many_async_turns_queue_without_starving_the_one_that_runs(chat):
    async def book(claim):
        await asyncio.sleep(0)
        return "B-7"

    async def answer(number):
        async with chat.aturn(f"Message {number}") as turn:
            outcome = await turn.guard.arun("book", {}, book)
            return turn.context.diagnostics["revision"], outcome.status

    async def crowd():
        return await asyncio.gather(*map(answer, range(12)))

    assert sorted(asyncio.run(crowd())) == [(0, "ran"), *((revision, "repeat") for revision in range(1, 12))]


def test_a_result_that_came_after_its_turn_had_failed_shows_in_the_context(chat):
    turn = chat.open_turn("Book")
    claim = turn.guard.claim("book", {"slot": 1}).claim
    turn.fail("Cancelled")
    chat.guard.report(claim, "B-7")
    assert "B-7" in shown(chat)
