"""Each format keeps what a message says, and passes on what it doesn't know."""

import copy
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tembory_nodes import ToolCall, Turn
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.messages.codecs import (
    anthropic,
    chat_completions,
    history,
    langchain,
    read_messages,
    responses,
)
from tembory_nodes.messages.turns import messages_from, messages_so_far, turn_from, turns_from
from tembory_nodes.messages.types import Call, Image, Message
from tests.strategies import texts, turns

CODECS = [chat_completions, responses, anthropic, langchain, history]
SIGNED = {"extra_content": {"google": {"thought_signature": "sig"}}}
each_codec = pytest.mark.parametrize("codec", CODECS, ids=lambda codec: codec.FORMAT)

words = texts.filter(str.strip)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)
calls = st.builds(Call, words, words, st.dictionaries(st.text(), values, max_size=2))


@st.composite
def conversations(draw, errors):
    messages = []
    for _ in range(draw(st.integers(1, 2))):
        messages.append(Message("user", draw(words)))
        for asked in draw(st.lists(st.lists(calls, min_size=1, max_size=3), max_size=2)):
            messages.append(Message("assistant", draw(st.just("") | words), calls=tuple(asked)))
            for call in asked:
                failed = errors and draw(st.booleans())
                messages.append(Message("tool", draw(texts), call_id=call.id, is_error=failed))
        messages.append(Message("assistant", draw(words)))
    return messages


@each_codec
@given(st.data())
def test_messages_survive_a_format_also_when_it_has_to_be_guessed(codec, data):
    messages = data.draw(conversations(errors=codec not in (chat_completions, responses)))
    items = codec.encode(messages)
    assert codec.decode(items) == messages
    assert turns_from(read_messages(items)) == turns_from(messages)


@each_codec
@given(conversations(errors=True), values)
def test_items_come_out_as_they_went_in_with_their_unknown_fields(codec, messages, unknown):
    items = [{"novel": unknown} | item for item in codec.encode(messages)]
    before = copy.deepcopy(items)
    assert ascii(codec.encode(codec.decode(items))) == ascii(before)
    assert items == before


@each_codec
def test_a_changed_message_is_encoded_anew(codec):
    [message] = codec.decode(codec.encode([Message("user", "My PIN is 1234.")]))
    assert codec.encode([replace(message, text="Hidden.")]) == codec.encode([Message("user", "Hidden.")])


@pytest.mark.parametrize("codec", CODECS[:-1], ids=lambda codec: codec.FORMAT)
def test_an_image_survives(codec):
    message = Message("user", "What is this?", images=(Image("image/png", "AAAA"),))
    assert read_messages(codec.encode([message])) == [message]


@each_codec
@given(turns)
def test_any_turn_makes_one_turn_again_with_every_call_answered(codec, turn):
    [again] = turns_from(read_messages(codec.encode(messages_from(turn))))
    assert len(again.tools) == len(turn.tools)
    assert all(call.has_result or call.error is not None for call in again.tools)
    assert again.input.strip()
    assert again.output.strip()


KEYS = ["role", "type", "content", "text", "data", "tool_calls", "toolCalls", "toolResponses", "function"]
KEYS += ["name", "id", "call_id", "output", "dateTime", "provider_data", "image_url", "response"]
NAMES = ["user", "assistant", "tool", "ai", "message", "tool_use", "tool_result", "function_call", "x_call"]
junk = st.recursive(
    st.none() | st.integers() | st.sampled_from(NAMES),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
    max_leaves=8,
)


@given(
    st.sampled_from(["role", "type"]), st.sampled_from(NAMES), st.dictionaries(st.sampled_from(KEYS), junk)
)
def test_anything_is_read_or_refused_by_its_index(key, name, fields):
    try:
        outcome = read_messages([fields | {key: name}])
    except InvalidInput as error:
        outcome = str(error)
    assert "Message 0 " in outcome or all(isinstance(message.text, str) for message in outcome)


def test_an_unfinished_turn_gets_no_result_and_no_reply_that_it_lacks():
    booked = ToolCall(name="book", id="a", result="B-7", provider_fields=SIGNED)
    turn = Turn(input="Book and pay", tools=[booked, ToolCall(name="pay", id="b", round=1)])
    items = responses.encode(messages_so_far(turn), signatures=True)
    kinds = [item.get("type") for item in items]
    assert kinds == [None, "function_call", "function_call_output", "function_call"]
    assert turn_from(responses.decode(items)) == turn


def test_a_thought_signature_goes_only_where_it_is_asked_for():
    message = Message("assistant", calls=[Call("a", "book", {}, SIGNED)])
    assert "provider_data" not in responses.encode([message])[0]
    assert responses.encode([message], signatures=True)[0]["provider_data"] == {"thought_signature": "sig"}


def test_a_frameworks_message_in_the_users_name_does_not_split_a_run():
    run = [Message("user", "Book"), Message("assistant", calls=[Call("a", "book", {})])]
    run += [Message("tool", "B-7", call_id="a"), Message("user", "Be brief."), Message("assistant", "Done.")]
    assert turn_from(run) == Turn(
        input="Book", output="Done.", tools=[ToolCall(name="book", id="a", result="B-7")]
    )
    assert len(turns_from(run)) == 2


def test_a_hosted_call_holds_its_own_result_and_reasoning_is_no_answer():
    items = [
        {"role": "user", "content": "News?"},
        {"type": "reasoning", "id": "rs_1", "summary": []},
        {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"query": "news"}},
        {"type": "reasoning", "id": "rs_2", "summary": []},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "None."}]},
    ]
    searched = ToolCall(
        name="web_search", id="ws_1", arguments={"action": {"query": "news"}}, result="completed"
    )
    assert turns_from(read_messages(items)) == [Turn(input="News?", output="None.", tools=[searched])]
    assert responses.encode(responses.decode(items)) == items


def test_an_image_beside_a_result_starts_no_turn():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    items = [
        {"role": "user", "content": "Look"},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "look", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "ok"}, image]},
        {"role": "assistant", "content": "A cat."},
    ]
    assert [turn.output for turn in turns_from(read_messages(items))] == ["A cat."]
    assert anthropic.encode(anthropic.decode(items)) == items


@pytest.mark.parametrize("result", [{"n": 1}, [1, 2], [], None, 0, False])
def test_a_result_that_is_data_is_stored_as_data(result):
    [turn] = turns_from(read_messages([{"role": "tool", "tool_call_id": "a", "content": result}]))
    assert turn.tools == [ToolCall(name="unknown", id="a", result=result)]
