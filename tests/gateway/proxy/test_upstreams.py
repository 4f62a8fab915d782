"""One gateway before several providers. The key or the dialect chooses, and nothing else of a request."""

import json
import os
import socket
import socketserver
import threading
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlsplit

import pytest

from tembory_nodes.providers.presets import Preset
from tembory_nodes.testing import ScriptedModel
from tests.gateway.proxy.wire import answering, respond
from tests.gateway.serving import serving

PROVIDERS = {"claude": "anthropic", "google": "gemini", "main": "openai", "local": "ollama", "eu": "azure"}
KEYS = {name: f"{name.lower()}-of-the-server" for name in ("ANTHROPIC", "GEMINI", "OPENAI", "AZURE_OPENAI")}
ASKED = {
    "model": "m",
    "messages": [{"role": "user", "content": "Hi"}],
    "contents": [{"parts": [{"text": "Hi"}]}],
}
CHAT, MESSAGES, GENERATE = "/v1/chat/completions", "/v1/messages", "/v1beta/models/m:generateContent"
DEPLOYMENT = "/openai/deployments/m/chat/completions"


@pytest.fixture(scope="module")
def shared_provider():
    with ScriptedModel(lambda request: "Hello.") as scripted:
        yield scripted


@pytest.fixture
def provider(shared_provider):
    shared_provider.requests.clear()
    return shared_provider


@pytest.fixture(scope="module")
def several(database_url, shared_provider):
    """Each preset has a path of its own on the one server."""
    root = shared_provider.url.removesuffix("/v1")
    paths = dict.fromkeys(PROVIDERS, "v1") | {"google": "v1beta/openai"}
    presets = {
        name: Preset(provider=kind, base_url=f"{root}/{name}/{paths[name]}")
        for name, kind in PROVIDERS.items()
    }
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in KEYS.items():
                patch.setenv(f"{name}_API_KEY", value)
            running = stack.enter_context(serving(database_url, presets))
        yield running


@pytest.fixture
def ask(several, project):
    def ask(path, preset=None, body=ASKED, headers=()):
        with several.http(several.keys.create(project, preset=preset)) as http:
            return http.post(path, json=body, headers={"x-tembory-conversation": "noor", **dict(headers)})

    return ask


@pytest.mark.parametrize(
    ("path", "preset", "reached", "credential"),
    [
        (CHAT, None, "/main/v1/chat/completions", {"authorization": "Bearer openai-of-the-server"}),
        (MESSAGES, None, "/claude/v1/messages", {"x-api-key": "anthropic-of-the-server"}),
        (GENERATE, None, f"/google{GENERATE}", {"x-goog-api-key": "gemini-of-the-server"}),
        (DEPLOYMENT, None, "/eu/v1/chat/completions", {"api-key": "azure_openai-of-the-server"}),
        (CHAT, "local", "/local/v1/chat/completions", {}),
        (DEPLOYMENT, "local", "/local/v1/chat/completions", {}),
        (
            CHAT,
            "google",
            "/google/v1beta/openai/chat/completions",
            {"authorization": "Bearer gemini-of-the-server"},
        ),
    ],
)
def test_the_key_or_else_the_dialect_chooses_and_each_gets_only_its_own_credential(
    ask, provider, path, preset, reached, credential
):
    ask(path, preset).raise_for_status()

    [request] = provider.requests
    sent = {
        name: value for name, value in request.headers.items() if "key" in name or name == "authorization"
    }
    assert (request.path, sent) == (reached, credential)


@pytest.mark.parametrize(("preset", "remedy"), [("local", "Use another key"), ("gone", "--preset gone")])
def test_a_key_for_one_preset_reaches_no_other(ask, provider, preset, remedy):
    response = ask(MESSAGES, preset)

    assert (response.status_code, provider.requests) == (404, [])
    assert remedy in response.json()["error"]["message"]


def test_no_address_or_name_from_the_client_chooses(ask, provider):
    with ScriptedModel([]) as other:
        body = ASKED | {"model": "local/m", "base_url": other.url, "api_base": other.url, "preset": "local"}
        host = other.url.split("/")[2]
        ask(f"{CHAT}?upstream={other.url}", body=body, headers={"host": host, "x-forwarded-host": host})
        ask("/v1beta/models/..%3Fa=%23:generateContent")

    assert other.requests == []
    assert [request.path for request in provider.requests] == [
        "/main/v1/chat/completions",
        "/google/v1beta/models/..%3Fa%3D%23:generateContent",
    ]


def test_anthropics_version_and_betas_go_along(ask, provider):
    given = {"anthropic-version": "2031-01-01", "anthropic-beta": "one,two"}

    ask(MESSAGES, headers=given)

    assert given.items() <= provider.requests[0].headers.items()


def test_a_conversation_goes_on_from_one_provider_to_the_next(ask, provider):
    for path in (MESSAGES, GENERATE, CHAT):
        ask(path).raise_for_status()

    assert [json.dumps(request.body).count("Hello.") for request in provider.requests] == [0, 1, 2]


def test_each_client_pages_through_its_own_providers_models(database_url, connect, key):
    pages = {
        "/v1/models": {"data": [{"id": "a"}], "has_more": True, "last_id": "a"},
        "/v1/models?after_id=a": {"data": [{"id": "b"}], "has_more": False},
        "/v1/google/models": {"models": [{"name": "c"}], "nextPageToken": "t"},
        "/v1/google/models?pageToken=t": {"models": [{"name": "d"}]},
    }

    def page(handler):
        respond(handler, 200, "application/json", json.dumps(pages[handler.path]).encode())

    with answering(page) as url:
        presets = {
            "a": Preset(provider="anthropic", base_url=url),
            "g": Preset(provider="gemini", base_url=f"{url}/google"),
        }
        with serving(database_url, presets) as gateway:
            assert [one.id for one in connect("anthropic", key, gateway.url).models.list()] == ["a", "b"]
            assert [one.name for one in connect("gemini", key, gateway.url).models.list()] == ["c", "d"]


@contextmanager
def forward_proxy(model, is_socks):
    """Passes every connection on to the model, whatever address it is asked for."""

    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(2**16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            for answer in (b"\5\0", b"\5\0\0\1\0\0\0\0\0\0") * is_socks:
                self.request.recv(300)
                self.request.sendall(answer)
            server.connections += 1
            with socket.create_connection(("127.0.0.1", urlsplit(model.server.url).port)) as onward:
                threading.Thread(target=copy, args=(onward, self.request), daemon=True).start()
                copy(self.request, onward)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.connections, server.daemon_threads = 0, True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("variable", "scheme", "exempt", "connections"),
    [("http_proxy", "http", "", 1), ("all_proxy", "socks5h", "", 1), ("http_proxy", "http", "127.0.0.1", 0)],
)
def test_the_provider_is_reached_by_the_proxy_that_the_environment_names(
    database_url, key, model, monkeypatch, variable, scheme, exempt, connections
):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    model.will("Hello.")
    with forward_proxy(model, scheme != "http") as forward:
        monkeypatch.setenv(variable, f"{scheme}://127.0.0.1:{forward.server_address[1]}")
        monkeypatch.setenv("no_proxy", exempt)
        with serving(database_url, Preset.parse(model.server.preset())) as gateway, gateway.http(key) as http:
            reply = http.post("/v1/responses", json={"input": "Hi", "metadata": {"conversation": "c"}})
    assert ("Hello." in reply.text, forward.connections) == (True, connections)
