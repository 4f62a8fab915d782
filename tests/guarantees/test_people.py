"""Handovers, bursts and rewinds, at each entry. docs/guarantees.md has the table."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest

from tembory_nodes import Tembory
from tembory_nodes.testing import Call, Reply
from tests.guarantees.desk import BOOK
from tests.guarantees.drivers import QUICK
from tests.guarantees.test_every_entry import completed, doomed, hanging, once
from tests.receiver import receiving
from tests.support import eventually, fall_quiet


@pytest.fixture(params=[*QUICK, "HttpApi"])
def entry(request, entry_named):
    return entry_named(request.param)


def test_during_a_pause_messages_are_stored_once_and_no_model_is_called(entry, model, chat):
    chat.pause(by="Mara")
    assert [entry.answer("It is lost", "m1"), entry.answer("It is lost", "m1")] == ["", ""]
    chat.append("Take voucher V-77.", author="Mara")
    chat.resume()
    assert (entry.answer("It is lost", "m1"), model.requests) == ("", [])

    assert entry.answer("What was the code?", "m2") == "You said: What was the code?"

    [prompt] = model.prompts("What was the code?")
    assert prompt.count("It is lost") == 1
    assert "[Written by Mara, a human colleague] Take voucher V-77." in prompt
    assert "(no " not in prompt
    assert [turn.role for turn in chat.turns()] == ["user", "staff", None]


def test_an_agent_asks_for_a_person_and_people_are_told_each_time(entry, model, chat, desk):
    desk.may_hand_over = True
    model.plans["A person, please"] = [Call("ask_for_person", {"reason": "Lost parcel"}), "One moment."]
    for number in range(2):
        assert entry.answer("A person, please", f"m{number}") == "One moment."
        assert (chat.paused.by, chat.paused.reason, entry.answer("Hello?", f"n{number}")) == (
            None,
            "Lost parcel",
            "",
        )
        chat.resume()

    with receiving() as receiver:
        Tembory(**receiver.settings).store.deliver(None)
    told = [(notice["type"], notice["data"]) for notice in receiver.taken]
    assert told == [("handover.requested", {"reason": "Lost parcel"})] * 2


def test_a_pause_ends_by_itself(entry, chat):
    chat.pause(seconds=0.05)
    eventually(lambda: chat.paused is None)
    assert entry.answer("Hello?", "m1") == "You said: Hello?"


def burst(entry, chat, *texts):
    """Sends them within one quiet period, and returns the future of each. A text is also its message's id."""
    entry.desk.merge_seconds, sent = 60, []
    with ThreadPoolExecutor() as pool:
        for text in texts:
            sent.append(pool.submit(copy_context().run, entry.answer, text, text))
            eventually(lambda: sent[-1].done() or waiting(chat) == len(sent), 90)
        fall_quiet(chat)
    return sent


def waiting(chat):
    return len(chat._memory.store.inbox(chat.id))


def test_a_burst_gets_one_answer_and_each_message_stays_safe_from_redelivery(entry, model, chat, desk):
    entry.answer("Hello", "m0")
    model.plans["Book\nit\nnow"] = [BOOK, "It is booked."]

    assert [one.result() for one in burst(entry, chat, "Book", "it", "now")] == ["", "", "It is booked."]

    assert "You said: Hello" in model.prompts("Book\nit\nnow")[1]
    assert len(model.requests) == 3
    entry.answer("it", "it")
    assert (completed(chat)[1:], desk.effects) == ([("Book\nit\nnow", "It is booked.")], ["book"])
    assert (len(model.requests) > 3) == entry.asks_model_again


def test_a_burst_that_failed_is_retried_whole(entry, model, chat, desk):
    model.plans["Book\nit"] = [BOOK, once(lambda: Reply(status=400), "It is booked.")]
    assert burst(entry, chat, "Book", "it")[1].exception()

    assert entry.answer("it", "it") == "It is booked."

    assert (completed(chat), desk.effects, waiting(chat)) == ([("Book\nit", "It is booked.")], ["book"], 0)


# The others hold their turn as one of these does, and tests/client/test_bursts.py kills `chat.turn`.
@pytest.mark.parametrize(
    "entry", ["Nodes", "ChatNode", "ProxyChat", "LangChain", "AgentsSdk", "PydanticAi"], indirect=True
)
def test_a_burst_outlives_the_process_that_was_answering_it(entry, model, chat, desk):
    desk.merge_seconds, reached = 60, threading.Event()
    model.plans["Book\nit"] = [BOOK, once(hanging(reached), "It is booked.")]
    with ThreadPoolExecutor() as pool:
        first = pool.submit(entry.answer, "Book", "m0")
        eventually(lambda: waiting(chat))
        with doomed(entry, desk, "it"):
            assert first.result(120) == ""
            fall_quiet(chat)
            assert reached.wait(120)

    assert entry.answer("it", "m1") == "It is booked."

    assert (completed(chat), desk.effects, waiting(chat)) == ([("Book\nit", "It is booked.")], ["book"], 0)


def test_after_a_rewind_the_message_is_answered_anew_and_its_action_stays_done(entry, model, chat, desk):
    answers = ["Booked, second try.", "Booked, first try."]
    model.plans["Book it"] = [BOOK, answers.pop]
    for number, text in enumerate(["Hello", "Book it", "And a hotel"]):
        entry.answer(text, f"m{number}")

    assert chat.rewind("t2") == 2
    assert entry.answer("Book it", "m1") == "Booked, second try."

    prompt = model.prompts("Book it")[2]
    assert not any(gone in prompt for gone in ("first try", "hotel"))
    assert all(kept in prompt for kept in ("You said: Hello", ": done (", "Done with A-1."))
    assert (len(completed(chat)), len(chat.export()["set_aside"]), desk.effects) == (2, 2, ["book"])
