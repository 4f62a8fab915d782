from collections.abc import Iterator

import pytest
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming
from pydantic import TypeAdapter

from tembory_nodes import TemboryError
from tembory_nodes.messages.types import Call, ChatRequest, Image, Message, ToolSpec
from tembory_nodes.providers.models import connect
from tembory_nodes.testing import Reply, ScriptedModel

HELLO = [Message("user", "Hello")]
TOOLS = [ToolSpec("book", "Book.", {"type": "object", "properties": {}})]
CONVERSATION = [
    Message("system", "Be brief."),
    Message("user", "Book both.", images=[Image("image/png", "AAAA")]),
    Message("assistant", "On it.", calls=[Call("a", "book", {"n": 1}), Call("b", "book", {"n": 2})]),
    Message("tool", "B-1", call_id="a"),
    Message("tool", "Full.", call_id="b", is_error=True),
    Message("user", "And now?"),
]


def sent(request, provider="openai", **preset):
    with ScriptedModel(["ok"]) as model:
        connect(model.preset(provider, **preset)).complete(request)
    return model.requests[0]


def reply_to(body, provider="openai"):
    with ScriptedModel([Reply(body=body)]) as model:
        return connect(model.preset(provider, maxRetries=0)).complete(ChatRequest(HELLO))


def in_full(value):
    """pydantic validates an Iterable only as it is read."""
    if isinstance(value, dict):
        return {key: in_full(item) for key, item in value.items()}
    return [in_full(item) for item in value] if isinstance(value, list | Iterator) else value


@pytest.mark.parametrize(
    ("provider", "official"),
    [
        ("openai", CompletionCreateParamsNonStreaming),
        ("openai-responses", ResponseCreateParamsNonStreaming),
        ("anthropic", MessageCreateParamsNonStreaming),
    ],
)
def test_a_request_is_valid_for_the_providers_own_sdk(provider, official):
    request = ChatRequest(CONVERSATION, TOOLS, output_schema={"type": "object"}, reasoning_effort="low")
    body = sent(request, provider, maxOutputTokens=100).body
    adapter = TypeAdapter(official)
    assert in_full(adapter.validate_python(body)) == body


def test_anthropic_gets_all_results_before_the_text_of_one_user_message():
    body = sent(ChatRequest(CONVERSATION), "anthropic").body
    assert [[block["type"] for block in message["content"]] for message in body["messages"]] == [
        ["image", "text"],
        ["text", "tool_use", "tool_use"],
        ["tool_result", "tool_result", "text"],
    ]
    assert body["system"] == [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]
    assert body["tool_choice"] == {"type": "none"}
    assert body["messages"][2]["content"][1]["is_error"] is True


@pytest.mark.parametrize(
    ("provider", "field"),
    [
        ("openai", "max_completion_tokens"),
        ("ollama", "max_tokens"),
        ("openai-responses", "max_output_tokens"),
    ],
)
def test_the_output_cap_has_the_name_that_the_server_reads(provider, field):
    body = sent(ChatRequest(HELLO), provider, maxOutputTokens=9).body
    assert {name: value for name, value in body.items() if name.startswith("max_")} == {field: 9}


@pytest.mark.parametrize(
    ("provider", "model", "effort", "kept"),
    [
        ("openai", "gpt-4.1", None, True),
        ("azure", "gpt-35-turbo", None, True),
        ("openai", "gpt-5-mini", None, False),
        ("openai", "gpt-5.2", None, True),
        ("openai", "gpt-5.2", "low", False),
        ("openai", "gpt-5.5", "none", True),
        ("openai", "o3", None, False),
        ("ollama", "qwen3", "low", True),
        ("anthropic", "claude-sonnet-4-20250514", None, True),
        ("anthropic", "claude-opus-4-7", None, False),
    ],
)
def test_temperature_is_left_out_where_it_would_be_rejected(provider, model, effort, kept):
    body = sent(ChatRequest(HELLO, reasoning_effort=effort), provider, model=model, temperature=0).body
    assert ("temperature" in body) == kept


@pytest.mark.parametrize(("effort", "path"), [(None, "/v1/responses"), ("none", "/v1/chat/completions")])
def test_tools_move_to_responses_where_chat_completions_rejects_them(effort, path):
    assert sent(ChatRequest(HELLO, TOOLS, reasoning_effort=effort), model="gpt-5.6").path == path


def test_an_effort_applies_to_one_call_only():
    with ScriptedModel(["ok", "ok"]) as server:
        model = connect(server.preset(reasoningEffort="high"))
        model.complete(ChatRequest(HELLO, reasoning_effort="low"))
        model.complete(ChatRequest(HELLO))
    assert [request.body["reasoning_effort"] for request in server.requests] == ["low", "high"]


def test_a_schema_does_not_keep_a_compatible_server_from_calling_tools():
    schema = {"type": "object", "required": ["total"]}
    with_tools = sent(ChatRequest(HELLO, TOOLS, schema), "llama.cpp").body
    assert "response_format" not in with_tools
    assert '"required":["total"]' in with_tools["messages"][0]["content"]
    assert (
        sent(ChatRequest(HELLO, (), schema), "llama.cpp").body["response_format"]["json_schema"]["schema"]
        == schema
    )


def test_a_sloppy_servers_call_is_understood():
    message = {"content": None, "tool_calls": [{"function": {"name": "book", "arguments": {"n": 1}}}]}
    usage = {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 30}
    reply = reply_to({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage})
    [call] = reply.message.calls
    assert (reply.finish_reason, call.arguments, bool(call.id), reply.output_tokens) == (
        "toolCalls",
        {"n": 1},
        True,
        25,
    )


def test_cached_tokens_count_as_input():
    body = {"content": [], "usage": {"input_tokens": 3, "cache_read_input_tokens": 40, "output_tokens": 1}}
    assert reply_to(body, "anthropic").input_tokens == 43


@pytest.mark.parametrize(
    ("provider", "body"),
    [
        ("openai", {"choices": []}),
        ("openai", {"choices": [{"message": "Hi"}]}),
        ("openai", {"choices": [{"message": {"content": "Half"}, "finish_reason": "error"}]}),
        ("openai-responses", {"status": "cancelled", "output": []}),
        ("anthropic", {"choices": []}),
    ],
)
def test_a_broken_reply_is_an_error(provider, body):
    with pytest.raises(TemboryError) as raised:
        reply_to(body, provider)
    assert raised.value.code == "bad_reply"


@pytest.mark.parametrize("reason", ["content_filter: RECITATION", "SAFETY"])
def test_geminis_filters_are_refusals(reason):
    assert reply_to({"choices": [{"finish_reason": reason}]}, "gemini").finish_reason == "contentFilter"


def test_a_reply_that_the_server_gave_up_on_is_retried():
    half = {"choices": [{"message": {"content": "Half"}, "finish_reason": "error"}]}
    with ScriptedModel([Reply(body=half), "Whole."]) as model:
        assert connect(model.preset()).complete(ChatRequest(HELLO)).text == "Whole."


@pytest.mark.parametrize("provider", ["openai", "openai-responses"])
def test_an_array_as_the_root_of_a_schema_is_spelled_out_for_openai(provider):
    request = sent(ChatRequest(HELLO, output_schema={"type": "array"}), provider)
    assert request.body.keys().isdisjoint({"response_format", "text"})
    assert '{"type":"array"}' in request.messages[0]["content"]


def test_anthropic_gets_a_cache_mark_on_a_long_prefix():
    body = sent(ChatRequest([Message("system", "Be brief. " * 2000), *HELLO]), "anthropic").body
    assert body["system"][-1]["cache_control"] == {"type": "ephemeral"}
