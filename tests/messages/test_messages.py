import pytest

from tembory_nodes import ToolCall, Turn
from tembory_nodes.messages.codecs import read_messages
from tembory_nodes.messages.turns import turns_from
from tests.support import refused

TURN = Turn(
    input="Book it",
    output="Done.",
    tools=[
        ToolCall(name="book", arguments={"slot": "09:30"}, result="B-7", id="a"),
        ToolCall(name="price", arguments={}, result="45", id="b"),
        ToolCall(name="mail", arguments={"to": "x"}, result="sent", id="c", round=1),
    ],
)


@pytest.mark.parametrize("format", ["openai", "anthropic", "langchain", "history"])
def test_every_message_format_reads_back_as_the_turns_that_made_it(chat, format):
    chat.write(TURN)
    chat.write(Turn(input="Thanks", output="Welcome."))
    payload = chat.read(format=format).payload
    first, second = turns_from(read_messages(payload["messages"] if format == "anthropic" else payload))
    assert first.model_copy(update={"at": None}) == TURN
    assert (second.input, second.output) == ("Thanks", "Welcome.")


def test_a_write_takes_the_plain_messages_of_one_turn(chat):
    call = {"id": "1", "function": {"name": "go", "arguments": "{broken"}, "extra_content": {"sig": 1}}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Go"}]},
        {"role": "assistant", "content": None, "tool_calls": [call, call]},
        {"role": "tool", "tool_call_id": "1", "content": "first"},
        {"role": "assistant", "content": "Gone."},
    ]
    chat.write(messages)
    [turn] = chat.turns()
    assert [(call.arguments, call.has_result) for call in turn.tools] == [
        ("{broken", True),
        ("{broken", False),
    ]
    assert turn.tools[0].provider_fields == {"extra_content": {"sig": 1}}
    assert "2 turns" in str(refused("invalid_input", chat.write, messages * 2))


@pytest.mark.parametrize(
    "message", ["text", {"role": "robot"}, {}, {"role": "assistant", "tool_calls": [{}]}]
)
def test_a_malformed_message_is_named_by_its_index(message):
    error = refused("invalid_input", read_messages, [{"role": "user", "content": "Hi"}, message])
    assert "Message 1 " in str(error)
