import json
import socket
from urllib.parse import urlsplit

import psycopg
import pytest

from tembory_nodes.contract.errors import StoreUnavailable
from tembory_nodes.gateway.rate import RateLimit
from tests.gateway.serving import serving

LIMIT = 50_000


@pytest.fixture(scope="module")
def strict(database_url):
    with serving(database_url, max_turn_bytes=LIMIT, max_requests_per_minute=5) as running:
        yield running


def write(text="Hello", **turn):
    return {"conversation": "test-chat", "turn": {"input": text, **turn}}


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


def status_before_the_body(gateway, headers):
    """Announce a body and send none of it."""
    address = urlsplit(gateway.url)
    with socket.create_connection((address.hostname, address.port), timeout=30) as connection:
        connection.sendall(f"POST /api/turns HTTP/1.1\r\nhost: gateway\r\n{headers}\r\n\r\n".encode())
        return int(connection.recv(4096).split()[1])


@pytest.mark.parametrize("header", [b"", b"Bearer", b"Bearer nonsense", b"Bearer \xff\xfe", b"Basic YTpi"])
def test_a_missing_or_malformed_key_is_refused(gateway, header):
    with gateway.http() as http:
        response = http.post("/api/turns", json=write(), headers={"authorization": header})
    assert refusal(response) == (401, "invalid_key")
    assert response.headers["www-authenticate"] == "Bearer"


def test_a_key_with_a_real_id_and_another_secret_is_refused(gateway, project):
    with gateway.http(gateway.keys.create(project)[:-48] + "0" * 48) as http:
        assert http.get("/api/conversations").status_code == 401


def test_a_revoked_key_is_refused_from_its_next_request_on(gateway, project, chat):
    key = gateway.keys.create(project)
    with gateway.http(key) as http:
        assert http.post("/api/turns", json=write("before")).status_code == 200
        gateway.keys.revoke(key)
        response = http.post("/api/turns", json=write("after"))
    assert refusal(response) == (401, "invalid_key")
    assert key not in response.text
    assert [turn.input for turn in chat.turns()] == ["before"]


def test_key_and_size_are_checked_before_the_body_is_read(strict, project):
    key = strict.keys.create(project)
    assert status_before_the_body(strict, "content-length: 100") == 401
    assert status_before_the_body(strict, f"authorization: Bearer {key}\r\ncontent-length: {10**12}") == 413


@pytest.mark.parametrize("chunked", [False, True])
def test_an_oversized_body_is_refused_by_the_name_of_its_limit(strict, project, chat, chunked):
    body = json.dumps(write()).encode() + b" " * 100 * LIMIT
    with strict.http(strict.keys.create(project)) as http:
        response = http.post("/api/turns", content=iter([body]) if chunked else body)
        assert http.post("/api/turns", json=write("x" * (LIMIT - 100))).status_code == 200
    assert refusal(response) == (413, "limit_exceeded")
    assert "max_turn_bytes" in response.json()["error"]["message"]
    assert len(list(chat.turns())) == 1


def test_a_page_that_needs_no_key_takes_only_a_small_body(gateway):
    with gateway.http() as http:
        assert http.post("/inspector/sign-in", data={"key": "x" * 100_000}).status_code == 413


@pytest.mark.parametrize(("depth", "status"), [(200, 200), (201, 413), (300, 413), (200_000, 413)])
def test_json_is_taken_up_to_its_depth_limit(agent, depth, status):
    body = json.dumps(write(tools=[{"name": "deep", "result": "HERE"}]))
    response = agent.post("/api/turns", content=body.replace('"HERE"', "[" * depth + "]" * depth))
    assert response.status_code == status
    assert ("max_json_depth" in response.text) == (status == 413)


@pytest.mark.parametrize("body", [b'{"conversation": ', b'{"a": "\xff"}', b"1" * 5000])
def test_a_body_that_is_not_json_is_refused(agent, body):
    assert refusal(agent.post("/api/turns", content=body)) == (400, "invalid_json")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_is_read_as_curl_and_windows_send_it(agent, chat, encoding):
    body = json.dumps(write("Grüße"), ensure_ascii=False).encode(encoding)
    agent.post("/api/turns", content=body, headers={"content-type": "application/x-www-form-urlencoded"})
    assert [turn.input for turn in chat.turns()] == ["Grüße"]


def test_a_key_past_its_rate_is_refused_and_other_keys_are_not(strict, project, chat):
    with strict.http(strict.keys.create(project)) as busy, strict.http(strict.keys.create(project)) as calm:
        responses = [busy.post("/api/turns", json=write()) for _ in range(6)]
        assert calm.get("/api/conversations").status_code == 200
    assert refusal(responses[-1]) == (429, "rate_limited")
    assert 1 <= int(responses[-1].headers["retry-after"]) <= 12
    assert len(list(chat.turns())) == 5


def test_waiting_turns_leave_the_rate_to_the_turn_that_runs(strict, project):
    waiter = {"conversation": "test-chat", "lease": {"key": "m2", "token": "t", "seconds": 60}}
    with strict.http(strict.keys.create(project)) as http:
        assert [http.post("/api/store/2/open_turn", json=waiter).status_code for _ in range(6)][-1] == 429
        assert http.post("/api/turns", json=write()).status_code == 200


def test_a_rate_refills_evenly_and_saves_up_no_more_than_a_minute():
    now = 0.0
    rate = RateLimit(60, lambda: now)

    def allowed():
        for count in range(1000):
            try:
                rate.spend("key")
            except StoreUnavailable:
                return count

    assert allowed() == 60
    now += 3
    assert allowed() == 3
    now += 3600
    assert allowed() == 60


def test_a_worker_that_died_while_it_counted_does_not_stop_the_others(monkeypatch):
    monkeypatch.setattr("tembory_nodes.gateway.rate._DEAD_HOLDER_SECONDS", 0.01)
    rate = RateLimit(1, shared=True)
    rate._lock.acquire()
    rate.spend("key")
    assert rate._lock.acquire(block=False)
    with pytest.raises(StoreUnavailable):
        rate.spend("key")


def test_wrong_routes_and_methods_get_errors_in_the_same_shape(agent):
    assert refusal(agent.get("/api/nothing")) == (404, "no_route")
    assert refusal(agent.get("/api/claims")) == (405, "method_not_allowed")
    assert "base URL ends in /v1" in agent.post("/chat/completions").json()["error"]["message"]


def test_a_lost_database_is_a_503_that_does_not_name_it(database_url, empty_database_url, caplog):
    name = urlsplit(empty_database_url).path.strip("/")
    with serving(empty_database_url, reconnect_seconds=0) as gateway:
        key = gateway.keys.create("any")
        with psycopg.connect(database_url, autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
        with gateway.http(key) as http:
            responses = [http.get("/health"), http.get("/api/conversations")]
    assert list(map(refusal, responses)) == [(503, "store_unavailable")] * 2
    assert all(name not in response.text for response in responses)
    assert name in caplog.text


def test_a_request_that_offers_http_2_keeps_its_body(agent, chat):
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAMAAABk"}
    assert agent.post("/api/turns", json=write(), headers=offer).status_code == 200
