"""Errors reach each client in its own provider's shape, and a key is taken from where that client puts it."""

import json
import logging
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import anthropic
import pytest
import uvicorn
from google.genai import errors as google

from tembory_nodes.providers.presets import Preset
from tembory_nodes.testing import Call, Reply
from tests.gateway.proxy.agents import ANTHROPICS, GEMINIS, speaking
from tests.gateway.proxy.wire import stream
from tests.gateway.serving import every_api, serving

BOOK = Call("book", {"slot": "09:30"})
OVERLOADED = {
    "anthropic": {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
    "gemini": {"error": {"code": 503, "message": "Overloaded", "status": "UNAVAILABLE"}},
}
FIRST_WORDS = {
    "anthropic": [
        {"type": "message_start", "message": {"id": "m", "role": "assistant", "content": [], "usage": {}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "So"}},
        {"type": "content_block_start", "index": 1, "content_block": {"type": "tool_use", "name": "book"}},
    ],
    "gemini": [
        {"candidates": [{"content": {"parts": [{"text": "So"}, {"functionCall": {"name": "book"}}]}}]}
    ],
}


def refusal(agent, text="Book"):
    """The status, the kind and the body, as the client's own exception has them."""
    with pytest.raises((anthropic.APIStatusError, google.APIError)) as refused:
        agent.say(text)
    if isinstance(error := refused.value, google.APIError):
        return error.code, error.status, error.details
    assert error.body["type"] == "error"
    return error.status_code, error.body["error"]["type"], error.body


@speaking(*ANTHROPICS, *GEMINIS)
def test_the_providers_error_arrives_as_it_is_and_the_retry_makes_one_turn(agent, model, chat):
    model.will(Reply(status=503, body=OVERLOADED[agent.api]), "Hello.")

    status, _, body = refusal(agent)
    agent.go_on()

    assert (status, body) == (503, OVERLOADED[agent.api])
    assert [turn.status for turn in chat.turns()] == ["completed"]


@speaking("anthropic", "gemini")
@pytest.mark.parametrize("reply", [Reply(status=502, body=b"<html>Bad gateway"), Reply(body={"other": 1})])
def test_a_page_or_a_reply_of_another_shape_becomes_the_providers_kind_of_error(agent, model, reply):
    model.will(reply)

    assert refusal(agent)[:2] == (502, {"anthropic": "api_error", "gemini": "UNAVAILABLE"}[agent.api])


@speaking("anthropic-streamed", "gemini-streamed")
@pytest.mark.parametrize("breaks_off", [False, True], ids=["error event", "breaks off"])
def test_an_error_in_the_middle_of_a_stream_is_raised_and_claims_nothing(agent, model, tembory, breaks_off):
    model.will(stream(*FIRST_WORDS[agent.api], *[OVERLOADED[agent.api]] * (not breaks_off)))

    *_, body = refusal(agent)

    assert "bad_reply" in str(body) if breaks_off else body == OVERLOADED[agent.api]
    assert tembory.actions() == []


@pytest.fixture(scope="module")
def strict_proxy(database_url, shared_script):
    limits = {"max_requests_per_minute": 1, "max_turn_bytes": 2000}
    with serving(database_url, every_api(shared_script.server), **limits) as running:
        yield running


@pytest.mark.parametrize(
    ("api", "kinds"),
    [
        ("anthropic", ["authentication_error", "permission_error", "request_too_large", "rate_limit_error"]),
        ("gemini", ["UNAUTHENTICATED", "PERMISSION_DENIED", "INVALID_ARGUMENT", "RESOURCE_EXHAUSTED"]),
    ],
)
def test_the_gate_refuses_in_the_clients_shape(strict_proxy, agent_of, key, model, project, api, kinds):
    keys = ["wrong", strict_proxy.keys.create(project, "reader"), key, key]

    refusals = [refusal(agent_of(api, one, url=strict_proxy.url), "long " * 5000) for one in keys]

    assert [found[:2] for found in refusals] == list(zip([401, 403, 413, 429], kinds, strict=True))
    assert api != "gemini" or refusals[-1][2]["error"]["details"][-1]["retryDelay"].endswith("s")
    assert model.requests == []


@pytest.mark.parametrize("header", ["x-api-key", "x-goog-api-key", "api-key"])
def test_a_providers_header_opens_only_the_proxy_and_goes_no_further(proxy, key, model, header):
    model.will("Hello.")
    # Some clients fill a second place with a key of the provider's.
    headers = {header: key, "authorization": "Bearer sk-other", "x-tembory-conversation": "noor"}

    with proxy.http() as http:
        answered = http.post("/v1/responses", json={"input": "Hi"}, headers=headers)
        elsewhere = http.get("/api/conversations", headers=headers)

    assert (answered.status_code, elsewhere.status_code) == (200, 401)
    assert not any(secret in str(model.requests) for secret in (key, "sk-other"))


def test_a_key_in_a_query_string_reaches_no_log(database_url, key, model, caplog, monkeypatch):
    def with_access_log(app):
        return uvicorn.Server(uvicorn.Config(app, log_config=None, log_level=logging.INFO, ws="none"))

    def status_of(url, body=None):  # Not by httpx, whose log is being read.
        try:
            return build_opener(ProxyHandler({})).open(url, body and json.dumps(body).encode()).status
        except HTTPError as error:
            return error.status

    monkeypatch.setattr("tests.gateway.serving.server_for", with_access_log)
    monkeypatch.setattr(logging.getLogger("uvicorn.access"), "propagate", True)
    caplog.set_level(logging.DEBUG)
    preset = Preset.parse(model.server.preset("gemini", baseUrl=f"{model.server.url}?key=of-the-provider"))
    system = {"parts": [{"text": "[conversation:noor]"}]}
    asked = {"systemInstruction": system, "contents": [{"parts": [{"text": "Hi"}]}]}
    model.will("Hello.")

    with serving(database_url, preset) as gateway:
        statuses = [
            status_of(f"{gateway.url}/v1beta/models/m:streamGenerateContent?key={key}&alt=sse", asked),
            status_of(f"{gateway.url}/v1beta/models?key={key}"),
            status_of(f"{gateway.url}/v1beta/models?key=mistaken-for-ours"),
            status_of(f"{gateway.url}/wrong/v1beta/models?key={key}"),
        ]

    assert statuses == [200, 200, 401, 401]
    assert {record.name for record in caplog.records if "?key=" in record.message} == {"uvicorn.access"}
    assert not any(secret in caplog.text for secret in (key, "mistaken-for-ours", "of-the-provider"))
    assert model.requests[0].path == "/v1/models/m:streamGenerateContent?key=of-the-provider&alt=sse"
