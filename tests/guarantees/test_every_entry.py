"""Each guarantee of a turn, at each entry. docs/guarantees.md has the table."""

import json
import math
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from tembory_nodes import Turn
from tembory_nodes.testing import Call, Reply
from tests.guarantees.desk import BOOK, CANCEL, REFUND
from tests.guarantees.drivers import DRIVERS, ProxyChat
from tests.support import eventually, free_port, is_up, leases, small_talk, sql, tables_holding

PROXIED = [name for name, driver in DRIVERS.items() if issubclass(driver, ProxyChat)]
PAUSING = [name for name, driver in DRIVERS.items() if hasattr(driver, "pause_before_booking")]
DOOMED_LEASE_SECONDS = 2


def completed(chat):
    return [(turn.input, turn.output) for turn in chat.turns() if turn.status == "completed"]


def once(first, afterwards):
    steps = [first]
    return lambda: (steps.pop() if steps else lambda: afterwards)()


def hanging(reached):
    return lambda: reached.set() or Reply(delay_seconds=math.inf)


def test_overlapping_messages_take_turns_and_the_second_sees_the_first(
    entry, model, chat, tembory, database_url
):
    running = threading.Event()

    def once_the_second_waits():
        running.set()
        eventually(lambda: leases(database_url, tembory.project) == 2)
        return BOOK

    model.plans["Book it"] = [once_the_second_waits, "It is booked."]
    with ThreadPoolExecutor() as pool:
        first = pool.submit(copy_context().run, entry.answer, "Book it", "m1")
        assert running.wait(60)
        entry.answer("Thanks", "m2")
        assert first.result() == "It is booked."

    assert [turn.input for turn in chat.turns()] == ["Book it", "Thanks"]
    [prompt] = model.prompts("Thanks")
    assert "Done with A-1." in prompt
    assert "It is booked." in prompt


def test_a_redelivered_message_leaves_one_turn_and_gets_its_answer(entry, model, chat, desk):
    model.plans["Book, then cancel"] = [BOOK, CANCEL, "Both are done."]
    entry.answer("Book, then cancel", "m1")
    entry.answer("Thanks", "m2")
    asked = len(model.requests)

    assert entry.answer("Book, then cancel", "m1") == "Both are done."

    assert (desk.effects, [turn.input for turn in chat.turns()]) == (
        ["book", "cancel"],
        ["Book, then cancel", "Thanks"],
    )
    assert (len(model.requests) > asked) == entry.asks_model_again


def retry_after_an_error(entry, model, message_id):
    model.plans["Book, then cancel"] = [BOOK, CANCEL, once(lambda: Reply(status=400), "Both are done.")]
    with pytest.raises(Exception, match="400"):
        entry.answer("Book, then cancel", message_id)
    return entry.answer("Book, then cancel", message_id)


def test_a_retried_turn_repeats_none_of_its_actions(entry, model, chat, desk):
    assert retry_after_an_error(entry, model, "m1") == "Both are done."

    assert desk.effects == ["book", "cancel"]
    assert [(turn.status, len(turn.tools)) for turn in chat.turns()] == [("failed", 2), ("completed", 2)]


@pytest.mark.parametrize("entry", [*PROXIED, "LangChain", "AgentsSdk", "PydanticAi"], indirect=True)
def test_with_no_message_id_the_same_words_are_a_retry_only_after_a_failure(entry, model, desk):
    retry_after_an_error(entry, model, None)
    assert desk.effects == ["book", "cancel"]

    entry.answer("Thanks", None)
    entry.answer("Book, then cancel", None)
    assert desk.effects == ["book", "cancel"] * 2


@contextmanager
def doomed(entry, desk, text):
    """A process that does the entry's work on this message, and is killed when the block ends."""
    variables = os.environ | {
        "TEMBORY_LEASE_SECONDS": str(DOOMED_LEASE_SECONDS),
        "TEMBORY_PROXY_TURN_WAIT_SECONDS": "0",
    }
    command = [
        sys.executable,
        "-m",
        "tests.guarantees.worker",
        type(entry).__name__,
        json.dumps(asdict(desk)),
        text,
        "m1",
    ]
    if is_proxied := isinstance(entry, ProxyChat):  # There it is the gateway that holds the turn.
        port = free_port()
        command = [
            Path(sys.executable).with_name("tembory"),
            "serve",
            "--port",
            str(port),
            *("--preset", f"{entry.provider}/m", "--upstream", desk.model_url),
        ]
    with (
        ThreadPoolExecutor() as pool,
        subprocess.Popen(command, env=variables, cwd=Path(__file__).parents[2]) as process,
    ):
        try:
            if is_proxied:
                eventually(lambda: is_up(f"http://127.0.0.1:{port}/health"), 90)
                pool.submit(
                    type(entry)(replace(desk, gateway_url=f"http://127.0.0.1:{port}")).answer, text, "m1"
                )
            yield
        finally:
            process.kill()
    # The clock moves on by one lease, so that the test need not sit it out.
    earlier = (
        f"UPDATE tembory.turn_leases SET lease_until = lease_until - interval '{DOOMED_LEASE_SECONDS} s'"
    )
    ours = "conversation_id = tembory.id_of(%s, %s)"
    sql(variables["TEMBORY_URL"], f"{earlier} WHERE {ours}", variables["TEMBORY_PROJECT"], desk.conversation)


def test_a_killed_workers_turn_is_retried_without_its_actions(entry, model, chat, desk):
    reached = threading.Event()
    model.plans["Book, then cancel"] = [BOOK, CANCEL, once(hanging(reached), "Both are done.")]
    with doomed(entry, desk, "Book, then cancel"):
        assert reached.wait(120)

    entry.answer("Book, then cancel", "m1")

    assert (desk.effects, completed(chat)) == (["book", "cancel"], [("Book, then cancel", "Both are done.")])
    assert "Done with A-1." in model.prompts("Book, then cancel")[3]


def test_an_action_waits_for_its_approval_while_the_conversation_goes_on(entry, model, chat, desk, tembory):
    model.plans = {"Refund it": [REFUND, "Someone must approve it."], "And now?": [REFUND, "Refunded."]}
    entry.answer("Refund it", "m1")
    entry.answer("Any news?", "m2")
    assert desk.effects == []
    assert "approval" in model.prompts("Any news?")[0]

    tembory.approve(tembory.actions("needs_approval")[0].id)
    entry.answer("And now?", "m3")

    assert (desk.effects, [turn.status for turn in chat.turns()]) == (["refund"], ["completed"] * 3)


@pytest.mark.parametrize("entry", PAUSING, indirect=True)
def test_a_paused_run_holds_no_lease_and_is_not_called_failed(
    entry, model, chat, desk, tembory, database_url
):
    model.plans["Book it"] = [BOOK, "It is booked."]
    resume = entry.pause_before_booking("Book it")
    assert leases(database_url, tembory.project) == 0

    entry.answer("Any news?", "m2")
    [prompt] = model.prompts("Any news?")
    assert "Book it" in prompt
    assert "waits for a person's approval" in prompt
    assert "fail" not in prompt

    assert resume() == "It is booked."
    assert [(turn.status, turn.input) for turn in chat.turns()] == [
        ("completed", "Any news?"),
        ("completed", "Book it"),
    ]
    assert [(call.name, call.result) for turn in chat.turns() for call in turn.tools] == [
        ("book", "Done with A-1.")
    ]
    assert desk.effects == ["book"]
    assert "approval" not in chat.read(format="text").payload


def test_a_cancelled_turn_frees_its_conversation_and_keeps_what_it_did(
    entry, model, chat, desk, tembory, database_url
):
    reached = threading.Event()
    model.plans["Book it"] = [BOOK, hanging(reached)]

    entry.cancel("Book it", "m1", when=reached)

    eventually(lambda: leases(database_url, tembory.project) == 0, seconds=15)  # A lease lasts 30 s or more.
    entry.answer("Hello?", "m2")
    assert [(turn.status, [call.name for call in turn.tools]) for turn in chat.turns()] == [
        ("failed", ["book"]),
        ("completed", []),
    ]
    assert [action.status for action in tembory.actions()] == ["succeeded"]


@pytest.mark.parametrize("fails", [False, True])
def test_what_a_redactor_hides_is_in_no_table_during_the_turn_or_after(
    entry, model, chat, pin, database_url, fails
):
    during = []

    def answer():
        during.append(tables_holding(database_url, pin))
        return Reply(status=400) if fails else f"Booked under {pin}."

    model.plans[f"Use {pin}"] = [Call("book", {"item": pin}), answer]
    with pytest.raises(Exception, match="400") if fails else nullcontext():
        assert entry.answer(f"Use {pin}", "m1") == f"Booked under {pin}."
    entry.answer("Thanks", "m2")

    assert (during, tables_holding(database_url, pin)) == ([[]], [])
    assert (
        model.prompts(f"Use {pin}")[1].count(pin) == 3
    )  # The turn itself has the message, the call and its result.
    assert [turn.input for turn in chat.turns()] == ["Use [hidden]", "Thanks"]


def test_an_old_turn_is_recalled_by_the_new_message(entry, model, chat, tembory):
    tembory.configure(budget_chars=4000)
    small_talk(chat, 3, reading=False)
    chat.write(
        Turn(
            input="A word on pets.",
            output="I see. Well then. " * 10 + "Your neighbour's parrot whistles tangos.",
        )
    )
    small_talk(chat, 30, reading=False)
    chat.consolidate()

    entry.answer("What does the parrot do?", "m1")
    entry.answer("Hello there", "m2")

    assert "whistles tangos" in model.prompts("What does the parrot do?")[0]
    assert "whistles tangos" not in model.prompts("Hello there")[0]


def test_a_lasting_statement_and_its_date_reach_the_model(entry, model, chat, tembory):
    tembory.configure(budget_chars=4000)
    chat.write(Turn(input="Never phone me, I am deaf.", output="Understood.", at="2025-03-05T10:00Z"))
    small_talk(chat, 30, reading=False)
    chat.consolidate()

    entry.answer("Hello there", "m1")

    assert "[t1 2025-03-05] Never phone me, I am deaf." in model.prompts("Hello there")[0]
    assert "Today is " in model.prompts("Hello there")[0]
