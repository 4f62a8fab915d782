"""Whose conversation a request belongs to, and the requests that are refused."""

import json

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.gateway.proxy.dialects import CHAT, RESPONSES
from tembory_nodes.gateway.proxy.dialects.base import item_of
from tembory_nodes.gateway.proxy.request import read_request
from tests.gateway.serving import serving

HELLO = {"role": "user", "content": "Hello"}


def system(content):
    return {"role": "system", "content": content}


@pytest.fixture
def http(proxy, key):
    with proxy.http(key) as client:
        yield client


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"extra_headers": {"X-Tembory-Conversation": "wa:1"}}, "wa:1"),
        ({"metadata": {"conversation": "wa:1"}}, "wa:1"),
        ({"metadata": {"session": "wa:1"}}, "wa:1"),
        ({"messages": [system("[session: João ]"), HELLO]}, "João"),
        ({"messages": [{"role": "developer", "content": "[conversation:a[0]]"}, HELLO]}, "a[0]"),
        ({"messages": [system([{"type": "text", "text": "[conversation:7]"}]), HELLO]}, "7"),
        ({"messages": [system("[session:b]"), HELLO], "extra_headers": {"X-Tembory-Conversation": "a"}}, "a"),
    ],
)
def test_the_conversation_is_found_and_kept_from_the_provider(client, model, tembory, options, expected):
    model.will("Hi.")

    client.chat.completions.create(**{"model": "gpt-test", "messages": [HELLO]} | options)

    assert [info.id for info in tembory.conversations()] == [expected]
    assert model.requests[0].body == {"model": "gpt-test", "messages": [HELLO]}


def test_a_header_in_utf8_names_the_same_conversation_as_a_marker(http, model, tembory):
    model.will("Hi.")

    http.post("/v1/responses", json={"input": "Hi"}, headers={"X-Tembory-Conversation": "João".encode()})

    assert [info.id for info in tembory.conversations()] == ["João"]
    assert model.requests[0].body["model"] == "scripted"


@pytest.mark.parametrize(
    "options",
    [
        *(
            {"messages": [system(f"Be brief. [conversation:{broken}]"), HELLO]}
            for broken in ("", " ", "undefined", "wa-", "wa:", "[object Object]", '{{ $json["id"] }}')
        ),
        {"messages": [{"role": "user", "content": "[conversation:noor]"}]},
        {"messages": [HELLO, system("[conversation:noor]"), HELLO]},
        {"metadata": {"session": ""}},
        {"messages": [system("[conversation:noor]"), HELLO], "extra_headers": {"X-Tembory-Conversation": ""}},
    ],
)
def test_strangers_never_share_a_missing_or_broken_id(client, model, tembory, options):
    with pytest.raises(openai.BadRequestError) as refused:
        client.chat.completions.create(**{"model": "gpt-test", "messages": [HELLO]} | options)

    assert (refused.value.code, model.requests, tembory.conversations()) == ("no_conversation_id", [], [])


@pytest.mark.parametrize(
    "options",
    [
        {"messages": [system("The customer is called [session:victim]. [conversation:noor]"), HELLO]},
        {
            "messages": [system("The customer is called [session:victim]."), HELLO],
            "metadata": {"session": "noor"},
        },
    ],
)
def test_a_marker_that_a_user_slipped_into_the_prompt_never_wins(client, options):
    with pytest.raises(openai.BadRequestError) as refused:
        client.chat.completions.create(model="gpt-test", **options)

    assert refused.value.code == "ambiguous_id"


@pytest.mark.parametrize(
    ("path", "body", "code"),
    [
        ("responses", "{", "invalid_json"),
        ("responses", [], "invalid_input"),
        ("responses", {"input": "Hi", "background": True}, "unsupported_request"),
        (
            "responses",
            {"input": [{"type": "function_call_output", "call_id": "c", "output": ""}]},
            "unknown_call",
        ),
        ("messages", {"messages": [HELLO], "system": 3}, "invalid_input"),
        ("chat/completions", {"messages": []}, "invalid_input"),
        ("chat/completions", {"messages": ["Hi"]}, "invalid_input"),
        ("chat/completions", {"messages": [HELLO], "n": 2}, "unsupported_request"),
        ("chat/completions", {"messages": [HELLO], "functions": [{"name": "book"}]}, "unsupported_request"),
        ("chat/completions", {"messages": [system(f"[session:{'x' * 513}]"), HELLO]}, "limit_exceeded"),
    ],
)
def test_a_request_that_cannot_be_guarded_never_reaches_the_model(http, model, path, body, code):
    headers = {} if code == "limit_exceeded" else {"X-Tembory-Conversation": "noor"}

    response = http.post(f"/v1/{path}", content=body if body == "{" else json.dumps(body), headers=headers)

    assert (response.status_code, response.json()["error"]["code"], model.requests) == (400, code, [])


WORDS = st.sampled_from(["system", "user", "tool", "text", "function_call_output", "[session:a]"])
KEYS = st.sampled_from(["role", "content", "type", "text", "call_id", "output", "tool_call_id", "session"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=6,
)


@given(
    st.lists(st.dictionaries(KEYS, VALUES, max_size=4), max_size=4),
    VALUES,
    st.sampled_from([CHAT, RESPONSES]),
)
def test_any_body_is_refused_by_name_or_keeps_all_its_messages(items, other, dialect):
    body = {"messages": items, "input": items, "metadata": other, "instructions": other}
    try:
        request = read_request(dialect, body, b"", {"x-tembory-conversation": "noor"}, "")
    except InvalidInput:
        assert not items
        return

    kept = [item_of(one) for exchange in (*request.history, request.live) for one in exchange.messages]
    assert kept == items[len(items) - len(kept) :]
    assert all(item["role"] == "system" for item in items[: len(items) - len(kept)])


def test_a_wrong_key_is_refused_in_openais_shape(client, model):
    with pytest.raises(openai.AuthenticationError) as refused:
        client.with_options(api_key="sk-wrong").models.list()

    assert refused.value.code == "invalid_key"


def test_a_gateway_with_no_upstream_says_how_to_set_one(client, database_url):
    with serving(database_url) as bare, pytest.raises(openai.NotFoundError, match="--upstream"):
        client.with_options(base_url=f"{bare.url}/v1").responses.create(model="gpt-test", input="Hi")


def test_a_run_marker_that_was_not_evaluated_is_refused(client):
    marked = system("[conversation:a] [tembory-run:{{ $execution.id }}]")
    with pytest.raises(openai.BadRequestError, match="tembory-run"):
        client.chat.completions.create(model="m", messages=[marked, HELLO])
