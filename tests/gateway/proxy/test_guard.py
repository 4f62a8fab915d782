import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from threading import Barrier

import openai
import pytest

from tembory_nodes.providers.presets import Preset
from tembory_nodes.testing import Call, Reply
from tests.gateway.proxy.agents import (
    in_every_dialect,
    last_notice,
    results,
    transcript,
    with_and_without_ids,
)
from tests.gateway.serving import serving
from tests.support import eventually

BOOK = Call("book", {"slot": "09:30"})
CANCEL = Call("cancel", {"ref": "B-7"})
PRICE = Call("get_price", {"service": "tune-up"})


def names(answer):
    return [call.name for call in answer.calls]


def statuses(tembory):
    return [action.status for action in reversed(tembory.actions())]


@pytest.fixture
def booked(chat):
    chat.guard.run("book", BOOK.arguments, lambda claim: {"ref": "B-7"})


def test_a_repeated_action_is_answered_without_the_client(agent, model, chat):
    model.will(BOOK, "Booked.", BOOK, "It stands.")
    agent.report((agent.say("Book").calls[0], {"ref": "B-7"}))

    answer = agent.say("Is it confirmed?")

    assert (answer.text, answer.calls, answer.total_tokens) == ("It stands.", [], 30)
    notice = last_notice(model.requests[-1])
    assert (notice["status"], notice["result"]) == ("repeat", {"ref": "B-7"})
    assert [turn.tools[0].metadata for turn in chat.turns()] == [{}, {"guard": "repeat"}]


@in_every_dialect
def test_a_mixed_reply_loses_its_repeat_and_the_model_gets_both_results(agent, model, booked):
    model.will(Reply("Checking.", [BOOK, PRICE]), "Done.")

    answer = agent.say("Book, and what does it cost?")
    agent.report((answer.calls[0], "45"))

    assert (answer.text, names(answer)) == ("Checking.", ["get_price"])
    notice, price = results(model.requests[-1])
    assert (json.loads(notice)["result"], price) == ({"ref": "B-7"}, "45")


@in_every_dialect
def test_the_same_call_twice_in_a_reply_runs_once(agent, model, tembory):
    model.will(Reply(calls=[BOOK, Call("book", '{ "slot":"09:30" }')]), "Booked.")

    [booking] = agent.say("Book").calls
    agent.report((booking, {"ref": "B-7"}))

    notice = last_notice(model.requests[-1])
    assert (notice["status"], notice["result"]) == ("repeat", {"ref": "B-7"})
    assert statuses(tembory) == ["succeeded"]


@with_and_without_ids
def test_a_read_is_never_held_back(agent, model, tembory):
    model.will(Reply(calls=[PRICE, PRICE]), PRICE)

    answer = agent.say("Price?")

    assert names(agent.report(*((call, 45) for call in answer.calls))) == ["get_price"]
    assert (len(answer.calls), tembory.actions()) == (2, [])


@with_and_without_ids
def test_book_cancel_book_in_one_turn_books_twice(agent, model):
    model.will(BOOK, CANCEL, BOOK)

    answer = agent.say("Book, cancel and book")
    for _ in range(2):
        answer = agent.report((answer.calls[0], "ok"))

    assert names(answer) == ["book"]


def test_a_call_behind_its_own_reset_is_put_off_and_not_called_done(plain_agent, model, booked):
    model.will(Reply(calls=[CANCEL, BOOK]), BOOK)

    [cancellation] = plain_agent.say("Cancel and book again").calls

    assert names(plain_agent.report((cancellation, "ok"))) == ["book"]
    assert last_notice(model.requests[-1])["status"] == "not_run"


@pytest.mark.parametrize(("minutes", "runs"), [(14, []), (16, ["notify"])])
def test_an_undeclared_tool_is_flagged_and_held_for_15_minutes(
    plain_agent, model, chat, tembory, minutes, runs
):
    at = datetime.now(UTC) - timedelta(minutes=minutes)
    chat.guard.report(chat.guard.claim("notify", {}, at=at).claim, "sent", at=at)
    model.will(Call("notify"), "Sent before.")

    assert names(plain_agent.say("Notify")) == runs
    assert [action.tool for action in tembory.actions() if action.undeclared] == runs


@pytest.mark.parametrize(
    "result",
    [
        "Error: no such slot",
        [{"error": "Bad request - please check your parameters"}],
        [{"response": "Error: no such slot"}],
        [{"response": '{"error": "no such slot"}'}],
        [{"response": "There was an error: no such slot"}],
    ],
)
def test_a_call_that_failed_may_run_again_however_n8n_wraps_the_error(plain_agent, model, tembory, result):
    model.will(BOOK, BOOK)

    assert names(plain_agent.report((plain_agent.say("Book").calls[0], result))) == ["book"]
    assert statuses(tembory) == ["failed", "running"]


def test_an_action_that_needs_approval_reaches_the_client_only_after_it(plain_agent, model, tembory):
    refund = Call("refund", {"order": 12})
    model.will(refund, "Someone must approve it.", refund)

    assert names(plain_agent.say("Refund")) == []
    assert last_notice(model.requests[-1])["status"] == "needs_approval"
    tembory.approve(tembory.actions()[0].id)
    assert names(plain_agent.say("And now?")) == ["refund"]


def test_a_users_action_is_a_repeat_in_their_other_conversation(plain_agent, model):
    model.will(Call("voucher"), "Sent.", Call("voucher"), "You have it.")
    plain_agent.system += " [tembory-user:u-1]"
    plain_agent.report((plain_agent.say("Voucher").calls[0], "V-1"))

    by_mail = plain_agent.another(conversation="mail")

    assert by_mail.say("Voucher", extra_headers={"X-Tembory-User": "u-1"}).text == "You have it."


def test_claims_are_undone_if_the_reply_never_leaves(plain_agent, model, tembory):
    model.will(Reply(calls=[BOOK, Call("voucher")]), BOOK)

    with pytest.raises(openai.BadRequestError, match="user"):
        plain_agent.say("Book, and a voucher")

    assert names(plain_agent.say("Just book")) == ["book"]


def test_of_racing_turns_one_gets_the_call(plain_agent, model):
    together = Barrier(6, timeout=30)
    model.will(*[lambda request: (together.wait(), BOOK)[1]] * 6, *["It is under way."] * 5)

    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda number: plain_agent.another().say(f"Book {number}"), range(6)))

    assert [name for answer in answers for name in names(answer)] == ["book"]


@in_every_dialect
def test_a_call_that_is_never_reported_is_unknown_and_its_turn_failed(agent, model, chat, tembory):
    model.will(PRICE, BOOK, BOOK, "Someone will check.")
    agent.report((agent.say("Book").calls[0], "45"))

    assert names(agent.say("Hello? Book!")) == []

    assert (statuses(tembory), last_notice(model.requests[-1])["status"]) == (["unknown"], "unknown")
    failed, completed = chat.turns()
    assert (failed.status, failed.input, completed.status) == ("failed", "Book", "completed")
    assert [call.has_result for call in failed.tools] == [True, False]


@with_and_without_ids
def test_a_result_left_out_of_a_round_is_unknown(agent, model, tembory):
    model.will(Reply(calls=[PRICE, BOOK]), "I can't tell.")

    agent.report((agent.say("Book").calls[0], "45"))

    assert (statuses(tembory), last_notice(model.requests[-1])["status"]) == (["unknown"], "unknown")


@with_and_without_ids
def test_a_late_result_settles_the_action_and_finishes_the_turn(agent, model, chat, tembory):
    model.will(PRICE, BOOK, "One moment.", "Booked.")
    [booking] = agent.report((agent.say("Book").calls[0], "45")).calls
    agent.another().say("Hello?")

    assert agent.report((booking, "B-7")).text == "Booked."

    assert (statuses(tembory), results(model.requests[-1])) == (["succeeded"], ["45", "B-7"])
    assert [call.result for turn in chat.turns() for call in turn.tools if call.has_result] == ["45", "B-7"]


@in_every_dialect
def test_results_that_come_with_the_next_message_count(agent, model, tembory):
    agent.keeps_history = True
    model.will(BOOK, "Booked.")
    [booking] = agent.say("Book").calls
    agent.messages.append(agent.result(booking, "B-7"))

    agent.say("Also, hello")

    assert (statuses(tembory), results(model.requests[-1])) == (["succeeded"], ["B-7"])


def test_a_message_that_arrives_while_the_model_works_fails_no_turn(plain_agent, model, chat):
    def meanwhile(request):
        plain_agent.another().say("Hello?")
        return "Booked."

    model.will(BOOK, meanwhile, "One moment.")

    plain_agent.report((plain_agent.say("Book").calls[0], "B-7"))

    assert [(turn.output, turn.status) for turn in chat.turns()] == [
        ("One moment.", "completed"),
        ("Booked.", "completed"),
    ]


def test_an_agent_that_runs_as_a_tool_fails_no_turn(plain_agent, model, chat):
    model.will(Call("pricing_agent", {"task": "Price a tune-up"}), "45", "It is 45.")
    inner = plain_agent.another()
    inner.system = "You quote prices. [conversation:noor]"

    [call] = plain_agent.say("How much?").calls
    plain_agent.report((call, inner.say(call.arguments["task"]).text))

    assert [turn.status for turn in chat.turns()] == ["completed", "completed"]


def test_a_turn_in_a_silent_conversation_is_stored_as_failed(
    plain_agent, model, chat, tembory, database_url, monkeypatch
):
    monkeypatch.setenv("TEMBORY_PROXY_WAIT_SECONDS", "0.2")
    model.will(BOOK)

    with serving(database_url, Preset.parse(model.server.preset())) as impatient:
        plain_agent.client = plain_agent.client.with_options(base_url=f"{impatient.url}/v1")
        plain_agent.say("Book")
        eventually(lambda: list(chat.turns()))

    assert ([turn.status for turn in chat.turns()], statuses(tembory)) == (["failed"], ["unknown"])


def test_a_model_that_insists_meets_the_round_limit(agent, model, chat, booked):
    model.will(*[BOOK] * 9)

    with pytest.raises(openai.APIError, match="max_tool_rounds"):
        agent.say("Book")

    [turn] = chat.turns()
    assert (turn.status, len(turn.tools), len(model.requests)) == ("failed", 5, 6)


def test_a_forced_call_is_not_forced_again_once_it_is_answered(plain_agent, model, booked):
    model.will(BOOK, "It stands.")

    plain_agent.say("Book", tool_choice="required")

    assert [request.body["tool_choice"] for request in model.requests] == ["required", "auto"]


def test_a_provider_that_reuses_one_call_id_confuses_nobody(agent, model, chat):
    calls = [Call("book", {"slot": slot}, id="call_0") for slot in "abcd"]
    model.will(Reply(calls=calls[:2]), calls[2], "Booked.", calls[3], "Booked.")

    first, second = agent.say("Book three").calls
    [third] = agent.report((second, "b"), (first, "a")).calls
    agent.report((third, "c"))
    agent.report((agent.say("One more").calls[0], "d"))

    assert len({first.id, second.id, third.id}) == 3
    assert results(model.requests[-1]) == list("abcd")
    assert all(call.arguments["slot"] == call.result for turn in chat.turns() for call in turn.tools)


@in_every_dialect
def test_a_structured_answer_in_n8ns_way_ends_the_turn(agent, model, chat, tembory):
    model.will(Reply(calls=[BOOK, Call("format_final_json_response", {"output": "ok"})]))

    assert names(agent.say("Book")) == ["format_final_json_response"]
    assert ([turn.output for turn in chat.turns()], tembory.actions()) == (['{"output":"ok"}'], [])


@in_every_dialect
def test_streamed_words_before_a_withheld_call_stay_in_the_answer(agent, model, booked):
    model.will(Reply("Let me book that.", [BOOK]), "It stands.")

    shown = agent.say("Book").text

    assert shown.replace("\n", "") == "Let me book that." * agent.streams + "It stands."
    assert ("assistant", "Let me book that.") in transcript(model.requests[-1])


@with_and_without_ids
def test_a_retry_after_a_client_died_in_its_tool_is_told_that_the_outcome_is_unknown(agent, model, tembory):
    model.will(BOOK, BOOK, "Someone will check.")
    agent.system += " [tembory-message:m1]"
    [booking], first_try = agent.say("Book").calls, agent.messages

    assert (names(agent.say("Book")), statuses(tembory)) == ([], ["unknown"])

    agent.messages = first_try
    assert (agent.report((booking, "B-7")).text, statuses(tembory)) == (
        "Someone will check.",
        ["succeeded"],
    )
