import json
import math
import socket
import threading
import time
from contextlib import suppress

import pytest

from tembory_nodes import TemboryError
from tembory_nodes.contract.values import fast_strict_json, strict_json
from tembory_nodes.providers.http import Endpoint
from tembory_nodes.testing import Reply, ScriptedModel

AT_ONCE = {"retry-after": "0"}


def error_of(endpoint, **options):
    with pytest.raises(TemboryError) as raised:
        endpoint.post("chat/completions", {}, **options)
    return raised.value


@pytest.mark.parametrize("status", [408, 409, 429, 500, 503, 529])
def test_rate_limits_and_overloads_are_retried(status):
    with ScriptedModel([Reply(status=status, headers=AT_ONCE)] * 2 + ["ok"]) as model:
        assert Endpoint(model.url).post("chat/completions", {})["choices"][0]["message"]["content"] == "ok"


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after-ms": "1500", "retry-after": "9"}, 1.5),
        ({"retry-after": "7"}, 7),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({}, 2.5),
    ],
)
def test_a_retry_waits_as_long_as_the_provider_asks(headers, seconds, monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    geminis = [{"error": {"code": 429, "details": [{"@type": "RetryInfo", "retryDelay": "2.5s"}]}}]
    with ScriptedModel([Reply(status=429, headers=headers, body=geminis), "ok"]) as model:
        Endpoint(model.url).post("chat/completions", {})
    assert waits == [seconds]


@pytest.mark.parametrize(
    ("reply", "code", "tries"),
    [
        (Reply(status=429, headers=AT_ONCE), "rate_limited", 3),
        (Reply(status=429, headers={"retry-after": "3600"}), "rate_limited", 1),
        (Reply(status=429, body={"error": {"code": "insufficient_quota"}}), "quota_exhausted", 1),
        (Reply("Your credit balance is too low", status=400), "quota_exhausted", 1),
        (Reply(status=500, headers={"x-should-retry": "false"}), "provider_unavailable", 1),
        (Reply(status=400, headers={"x-should-retry": "true", **AT_ONCE}), "provider_rejected", 3),
        (Reply(status=400, body=[{"error": {"code": "content_filter"}}]), "content_filter", 1),
        (Reply("prompt is too long", status=400), "context_too_long", 1),
        (Reply(status=502, body=b"<html>Bad gateway", headers=AT_ONCE), "provider_unavailable", 3),
        (Reply(body={"error": {"code": 503}}, headers=AT_ONCE), "provider_unavailable", 3),
        (Reply(body={"error": {"type": "overloaded_error"}}, headers=AT_ONCE), "provider_unavailable", 3),
        (Reply(body={"choices": [{"error": {"code": "502"}}]}, headers=AT_ONCE), "provider_unavailable", 3),
        (Reply(body={"error": {"code": "rate_limit_exceeded"}}, headers=AT_ONCE), "rate_limited", 3),
        (Reply(body={"error": {"type": "invalid_request_error"}}), "provider_rejected", 1),
        (Reply(status=307, headers={"location": "/v1/responses"}), "provider_rejected", 1),
        (Reply(body=b"<html>Sign in"), "bad_reply", 1),
    ],
)
def test_each_failure_has_its_code_and_is_retried_only_if_that_can_help(reply, code, tries):
    with ScriptedModel(lambda request: reply) as model:
        assert (error_of(Endpoint(model.url)).code, len(model.requests)) == (code, tries)


def test_a_key_that_the_server_echoes_stays_out_of_the_error():
    with ScriptedModel([Reply("Wrong key sk-abc123", status=401)]) as model:
        endpoint = Endpoint(model.url, {"authorization": "Bearer sk-abc123"})
        error = error_of(endpoint)
    assert error.code == "provider_unauthorized"
    assert "sk-abc123" not in json.dumps(error.to_json()) + repr(endpoint)


def test_a_server_that_is_gone_is_named():
    with ScriptedModel([]) as model:
        endpoint = Endpoint(model.url, max_retries=0)
    assert error_of(endpoint).code == "provider_unreachable"


def test_the_deadline_ends_a_reply_that_drips():
    def drip(listener):
        with listener.accept()[0] as connection, suppress(OSError):
            connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 999999\r\n\r\n")
            while True:
                connection.sendall(b" ")
                time.sleep(0.02)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=drip, args=(listener,), daemon=True).start()
        endpoint = Endpoint(f"http://127.0.0.1:{listener.getsockname()[1]}")
        assert error_of(endpoint, deadline_seconds=0.3).code == "deadline_exceeded"


def test_text_that_json_cannot_carry_is_still_sent_and_no_cookie_is_kept():
    with ScriptedModel([Reply(headers={"set-cookie": "a=1"}), "ok"]) as model:
        for _ in range(2):
            Endpoint(model.url).post("chat/completions", {"text": "a\ud800\0", "n": float("nan")})
    assert model.requests[1].body == {"text": "a\ufffd\0", "n": "NaN"}
    assert "cookie" not in model.requests[1].headers


def test_openrouters_error_shows_the_providers_words_without_the_key():
    error = {"code": 400, "message": "Provider returned error", "metadata": {"raw": "No tools for sk-abc123"}}
    with ScriptedModel([Reply(status=400, body={"error": error})]) as model:
        said = str(error_of(Endpoint(model.url, {"authorization": "Bearer sk-abc123"})))
    assert ("Provider returned error: No tools for" in said, "sk-abc123" in said) == (True, False)


def test_a_key_in_the_base_urls_query_reaches_no_log(caplog):
    caplog.set_level("INFO")
    with ScriptedModel([Reply(body={})]) as server:
        Endpoint(f"{server.url}?key=of-the-provider").post("embeddings", {})
    assert ("?key=" in caplog.text, "of-the-provider" in caplog.text) == (True, False)


@pytest.mark.parametrize("odd", [math.nan, -math.inf, 1e-7, 10**30, "lone \ud83d", "\0\u2028é"])
def test_a_request_is_strict_json_whatever_it_holds(odd):
    body = {"messages": [{"content": odd}]}
    assert json.loads(fast_strict_json(body)) == json.loads(strict_json(body))
