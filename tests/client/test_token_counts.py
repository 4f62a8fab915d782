"""What becomes of a model call's tokens in the store."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tembory_nodes import Tembory, Turn
from tembory_nodes.contract.errors import Conflict, InvalidInput, ModelError
from tembory_nodes.contract.usage import Usage
from tembory_nodes.messages.usage import chat_usage, gemini_usage
from tembory_nodes.store.types import WindowRequest
from tembory_nodes.testing import Reply, ScriptedModel
from tests.support import tables_holding


def costing(input, model="m", **fields):
    return Turn(input="Hi", output="Hello.", tokens=[Usage(model=model, input=input)], **fields)


def paid(tembory, **filters):
    return tembory.store.figures(**filters).tokens.input


def inputs(chat):
    return [[used.input for used in turn.tokens] for turn in chat.turns()]


def test_a_stored_turn_has_one_sum_for_each_model_and_a_context_has_none(chat):
    with chat.turn("Hi") as turn:
        turn.count_tokens("large", 100, 10, cached=60, cache_writes=30)
        turn.count_tokens("small", 7)
        turn.count_tokens("large", 200, 20)
        with pytest.raises(InvalidInput, match="input must include cached"):
            turn.count_tokens("large", 5, cached=60)

    assert next(chat.turns()).tokens == [
        Usage(model="large", input=300, output=30, cached=60, cache_writes=30, calls=2),
        Usage(model="small", input=7),
    ]
    assert chat._memory.store.load(chat.id, WindowRequest()).turns[0].turn.tokens == []


def test_a_retried_write_with_other_counts_is_no_conflict_and_adds_nothing(chat, tembory):
    first, again = chat.write(costing(10), "m1"), chat.write(costing(99), "m1")
    plain = chat.write(Turn(input="Hi", output="Hello."), "m1")
    assert (again.duplicate, again.content_hash, plain.duplicate) == (True, first.content_hash, True)
    assert paid(tembory) == 10


def test_tokens_count_once_however_their_turn_ends(chat, tembory):
    released = chat.open_turn("Hi", key="m1")
    released.count_tokens("m", 1)
    released.release()

    lost = chat.open_turn("Hi", key="m1", holder="worker")
    lost.count_tokens("m", 2)
    retry = chat.open_turn("Hi", key="m1", holder="worker")
    with pytest.raises(Conflict):
        lost.close()

    retry.count_tokens("m", 4)
    ticket = json.loads(json.dumps(retry.ticket()))
    chat.resume_turn(ticket).finish()
    chat.resume_turn(ticket).finish()
    with chat.turn("Hi", key="m1") as redelivered:
        redelivered.count_tokens("m", 8)

    assert (paid(tembory), inputs(chat)) == (15, [[4]])


def test_a_rewound_turn_was_still_paid_for(chat, tembory):
    chat.rewind(chat.write(costing(10), "m1").turn_id)
    chat.write(costing(20), "m1")
    figures = tembory.store.figures()
    assert (figures.turns, figures.rewound_turns, figures.tokens.input, inputs(chat)) == (1, 1, 30, [[20]])


def test_summaries_count_even_if_they_are_of_no_use(chat, tembory):
    chat.write(Turn(input="Hi"))
    good = json.dumps({"summary": "Greetings.", "acknowledged": ["t1"]})
    replies = [Reply(text, input_tokens=10**power) for power, text in enumerate(["No.", "No.", "No.", good])]
    with ScriptedModel(replies) as model:
        with pytest.raises(ModelError):
            chat.consolidate(summary_model=model.preset())
        chat.consolidate(summary_model=model.preset())

    figures = tembory.store.figures(conversation=chat.id)
    assert figures.tokens == figures.summary_tokens == figures.models["scripted"] == (4, 1111, 20, 0, 0)
    assert inputs(chat) == [[]]


def test_an_import_and_a_link_keep_each_call_once_and_with_its_turn(tembory):
    first, second = tembory.conversation("a"), tembory.conversation("b", user="ana")
    first.write(costing(1), "m1")
    second.write(costing(2), "m2")
    (unstored := second.open_turn("Hi")).count_tokens("m", 4)
    unstored.release()

    copy, archive = Tembory(project=f"{tembory.project}-copy"), json.loads(json.dumps(second.export()))
    copy.restore(archive)
    copy.restore(archive)
    assert copy.store.figures(user="ana") == tembory.store.figures(conversation="b")
    assert inputs(copy.conversation("b")) == [[2]]

    first.link("b")
    assert (paid(tembory), paid(tembory, conversation="b"), inputs(first)) == (7, 7, [[1], [2]])


def test_an_erasure_takes_a_users_tokens_and_a_late_count_brings_nothing_back(tembory, database_url):
    ana, ben = (tembory.conversation("group", user=name) for name in ("ana", "ben"))
    ben.write(costing(1))
    ana.write(costing(2, "anas-model"))
    late = ana.open_turn("Hi")
    assert [call.input for call in tembory.store.export("group", "ana").model_calls] == [2]

    tembory.erase_user("ana")
    late.count_tokens("anas-model", 4)
    late.release()
    assert (paid(tembory), list(tables_holding(database_url, "anas-model"))) == (1, [])

    ben.erase()
    assert paid(tembory) == 0


def test_tokens_expire_with_their_turn(chat, tembory, database_url):
    chat.write(costing(1, "old-model", at=datetime.now(UTC) - timedelta(days=9)))
    chat.write(costing(2))
    tembory.configure(retention_seconds=86_400)
    assert (paid(tembory), inputs(chat)) == (2, [[2]])
    assert not tables_holding(database_url, "old-model")


def test_a_providers_odd_figures_are_read_as_far_as_they_go():
    odd = {
        "prompt_tokens": "9",
        "completion_tokens": -1,
        "prompt_cache_hit_tokens": 4.0,
        "total_tokens": None,
    }
    assert chat_usage({"usage": odd}, "a\0b").figures == ("ab", 4, 0, 4, 0)
    assert chat_usage({"usage": []}, "").figures == ("unknown", 0, 0, 0, 0)
    thinking = {"promptTokenCount": 9, "candidatesTokenCount": 2, "thoughtsTokenCount": 5}
    assert gemini_usage({"usageMetadata": thinking}, "m").figures == ("m", 9, 7, 0, 0)
