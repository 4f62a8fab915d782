import asyncio
import json
import pickle
import socket
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import uuid4

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tembory_nodes import Tembory, ToolCall, Turn, hookimpl
from tembory_nodes.plugins.registry import registry
from tests import strategies
from tests.support import booking, race, refused, shown, sql, tables_holding


@given(st.lists(strategies.turns, min_size=1, max_size=3))
@example([Turn(input="\ud83d\ude00 \0 \\u0000", metadata={"z\0": {"b": 1, "a": -0.0}}, at=datetime(1, 1, 1))])
def test_what_was_written_reads_back_equal_and_survives_an_export(tembory, turns):
    chat, copy = tembory.conversation(uuid4().hex), tembory.conversation(uuid4().hex)
    for turn in turns:
        chat.write(turn)
    # repr tells key orders, NaN, -0.0 and 1 from 1.0, which == does not.
    assert ascii([turn.to_json() for turn in chat.turns()]) == ascii([turn.to_json() for turn in turns])
    assert chat.read("a").diagnostics["revision"] == len(turns)
    tembory.restore(chat.export() | {"conversation": copy.id})
    assert ascii([turn.to_json() for turn in copy.turns()]) == ascii([turn.to_json() for turn in turns])


def test_a_call_with_no_result_differs_from_one_whose_result_is_null(chat):
    calls = [ToolCall(name="a"), ToolCall(name="a", result=None)]
    chat.write(Turn(tools=calls))
    assert next(chat.turns()).tools == calls != calls[::-1]


def test_python_values_become_json_and_others_are_refused():
    call = ToolCall(name="a", result={1: (date(2026, 1, 2), Decimal("1.50"))})
    assert call.result == {"1": ["2026-01-02", "1.50"]}
    assert "type object is not JSON" in str(refused("invalid_input", ToolCall, name="a", result=object()))
    assert "tools.0.name" in str(refused("invalid_input", Turn, tools=[{}]))


def test_a_tool_call_reaches_the_next_process_once(chat):
    race(1, lambda _: chat.write(booking()))
    payload = chat.read("What is my reference?").payload
    assert json.dumps(payload).count("B-7") == 1
    assert payload[1]["tool_calls"][0]["function"] == {"name": "book", "arguments": '{"slot":"09:30"}'}


def test_a_key_is_written_once(chat):
    first, again = chat.write(booking(), key="m1"), chat.write(booking(), key="m1")
    assert again == first.model_copy(update={"duplicate": True})
    assert (first.revision, first.turn_id, first.duplicate) == (1, "t1", False)
    refused("key_reused", chat.write, booking("10:00"), key="m1")
    refused("key_reused", chat.write, booking(at=datetime.now(UTC)), key="m1")
    refused("invalid_input", chat.write, booking(), key=" ")
    assert [chat.write(booking()).revision for _ in range(2)] == [2, 3]


def test_a_stale_revision_is_a_conflict(chat):
    chat.write(booking(), key="m1", expected_revision=0)
    assert chat.write(booking(), key="m1", expected_revision=0).duplicate
    assert refused("stale_revision", chat.write, booking(), expected_revision=0).facts["revision"] == 1


def test_eight_processes_writing_every_turn_twice_leave_exactly_400(chat):
    def write(writer):
        return [
            [chat.write(Turn(input=f"{writer} {n}"), key=f"{writer} {n}") for _ in range(2)]
            for n in range(50)
        ]

    receipts = race(8, write)
    inputs = [turn.input for turn in chat.turns()]
    assert len(inputs) == 400
    for writer, pairs in enumerate(receipts):
        assert [inputs[first.revision - 1] for first, _ in pairs] == [f"{writer} {n}" for n in range(50)]
        assert all(again.duplicate and again.revision == first.revision for first, again in pairs)


def test_projects_and_conversations_see_nothing_of_each_other(tembory):
    name = "it's; -- %s \\ é"
    tembory.conversation(name).write(booking())
    assert shown(Tembory(project="other").conversation(name)) == shown(tembory.conversation(name + " ")) == ""


@pytest.mark.parametrize("name", ["", " ", None, "undefined", "{{ $json.id }}", "a\0", "x" * 513])
def test_an_id_that_strangers_could_share_or_that_cannot_be_stored_is_refused(tembory, name):
    with pytest.raises(ValueError, match="conversation id"):
        tembory.conversation(name)


def test_a_turn_past_a_limit_is_refused_by_name(project):
    chat = Tembory(max_turn_bytes=1000, max_json_depth=5).conversation("chat")
    assert "max_turn_bytes" in str(refused("limit_exceeded", chat.write, Turn(input="é" * 600)))
    assert "max_json_depth" in str(refused("limit_exceeded", chat.write, Turn(metadata={"a": [[[[[1]]]]]})))
    chat.write(Turn(metadata={"a": [[[[1]]]]}))
    endless = []
    endless.append(endless)
    refused("limit_exceeded", ToolCall, name="a", result=endless)


def test_a_failed_write_is_an_error_without_the_password_unless_best_effort_was_chosen():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        chat = Tembory(f"postgresql://app:hunter2@{address}/shop").conversation("chat")
        error = refused("store_unavailable", chat.write, booking())
        receipt = chat.write(booking(), persistence="best_effort")
    assert f"app@{address}/shop" in str(error)
    assert "hunter2" not in str(error) + receipt.error
    assert receipt.revision == 0
    copy = pickle.loads(pickle.dumps(error))
    assert (copy.code, str(copy)) == (error.code, str(error))


@pytest.mark.parametrize(
    "url", ["postgresql://app:hun@ter2@db/shop", "postgresql://app:hun/ter2@db/x", "mysql://a:ter2@b"]
)
def test_a_malformed_url_is_refused_without_quoting_it(url):
    assert "ter2" not in str(refused("invalid_url", Tembory, url))


def test_a_dropped_connection_is_replaced(chat, database_url):
    chat.write(booking())
    sql(
        database_url,
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'tembory'",
    )
    assert chat.write(booking()).revision == 2


def test_async_twins_give_the_same_answers(chat):
    async def talk():
        receipts = await asyncio.gather(*(chat.awrite(booking(), key="m1") for _ in range(3)))
        return receipts, await chat.aread("reference", format="text")

    receipts, context = asyncio.run(talk())
    assert sorted(receipt.duplicate for receipt in receipts) == [False, True, True]
    assert context.payload == shown(chat, "reference")


def test_a_redactor_keeps_its_secret_out_of_turns_facts_and_the_ledger(chat, database_url):
    class Redactor:
        @hookimpl
        def redact_turn(self, turn):
            return Turn.parse(json.loads(json.dumps(turn.to_json()).replace("s3cr3tcard", "[card]")))

    registry().register(Redactor(), "test-redactor")
    try:
        with chat.turn("Pay with s3cr3tcard") as turn:
            outcome = turn.guard.run("pay", {"card": "s3cr3tcard"}, lambda claim: {"paid": "s3cr3tcard"})
            chat.facts.set("card", "s3cr3tcard")
    finally:
        registry().unregister("test-redactor")
    assert outcome.result == {"paid": "s3cr3tcard"}
    assert tables_holding(database_url, "s3cr3tcard") == []
    assert "[card]" in shown(chat)


def test_a_conversation_pickles_without_its_connections(chat):
    chat.write(booking())
    assert pickle.loads(pickle.dumps(chat)).write(booking()).revision == 2
