from types import SimpleNamespace

import pytest

from tembory_nodes import TemboryError, hookimpl
from tembory_nodes.messages.types import ChatReply, ChatRequest, Message
from tembory_nodes.plugins.registry import registry
from tembory_nodes.providers.models import connect
from tembory_nodes.testing import ScriptedModel

HELLO = ChatRequest([Message("user", "Hello")])


def test_a_named_preset_comes_from_the_settings_and_its_key_from_the_host(tmp_path, monkeypatch):
    with ScriptedModel(["ok", "ok"]) as model:
        (tmp_path / "t.toml").write_text(
            f'[presets.default]\nprovider = "openai"\nmodel = "m"\n'
            f'base_url = "{model.url}"\ncredential = "work"'
        )
        monkeypatch.setenv("TEMBORY_CONFIG", str(tmp_path / "t.toml"))
        for name in ("default", None):
            connect(name, {"work": {"apiKey": "key-1\n"}}).complete(HELLO)
    assert [request.headers["authorization"] for request in model.requests] == ["Bearer key-1"] * 2


@pytest.mark.parametrize(
    ("preset", "variables", "path", "header"),
    [
        (None, "OPENAI_BASE_URL OPENAI_API_KEY", "/v1/chat/completions", "authorization"),
        ("openai-responses/gpt-5", "OPENAI_BASE_URL OPENAI_API_KEY", "/v1/responses", "authorization"),
        ("openai-compatible/a/b", "OPENAI_BASE_URL OPENAI_API_KEY", "/v1/chat/completions", "authorization"),
        (None, "ANTHROPIC_BASE_URL ANTHROPIC_API_KEY", "/v1/messages", "x-api-key"),
        (
            "azure/mine",
            "AZURE_OPENAI_ENDPOINT AZURE_OPENAI_API_KEY",
            "/openai/v1/chat/completions",
            "api-key",
        ),
    ],
)
def test_the_usual_variables_just_work(preset, variables, path, header, monkeypatch):
    url_variable, key_variable = variables.split()
    with ScriptedModel(["ok"]) as model:
        monkeypatch.setenv(url_variable, model.url if url_variable.startswith("OPENAI") else model.url[:-3])
        monkeypatch.setenv(key_variable, "key-1")
        assert connect(preset).complete(HELLO).text == "ok"
    assert (model.requests[0].path, model.requests[0].headers[header][-5:]) == (path, "key-1")


def test_openais_key_is_not_sent_to_another_server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key-1")
    with ScriptedModel(["ok"]) as model:
        connect(model.preset()).complete(HELLO)
    assert "authorization" not in model.requests[0].headers


def test_a_dated_azure_address_keeps_its_query():
    with ScriptedModel(["ok"]) as model:
        connect(model.preset("azure", baseUrl=f"{model.url}/d/?api-version=1")).complete(HELLO)
    assert model.requests[0].path == "/v1/d/chat/completions?api-version=1"


@pytest.mark.parametrize(
    ("preset", "said"),
    [
        (None, "No model is set up"),
        ("fast", "No preset is named 'fast'"),
        ("openai", "OPENAI_API_KEY"),
        ("ollama", "needs a model"),
        ("absent/model", "No provider is named 'absent'"),
        ({"provider": "openai-compatible", "model": "m"}, "needs a baseUrl"),
        ({"provider": "openai", "baseUrl": "localhost:1/v1"}, "must look like"),
        ({"provider": "openai", "baseUrl": "http://me:hunter2@localhost/v1"}, "no password"),
        ({"provider": "openai", "credential": "absent"}, "'absent' is missing"),
        ({"provider": "openai", "credential": "pasted"}, "Copy it again"),
    ],
)
def test_a_wrong_preset_says_what_to_mend(preset, said):
    with pytest.raises(TemboryError, match=said) as raised:
        connect(preset, {"pasted": "hunter2\r\nx-other: 1"})
    assert "hunter2" not in str(raised.value)


def test_a_plugin_adds_a_provider():
    def build(preset, key):
        return SimpleNamespace(
            name=preset.model, complete=lambda request: ChatReply(Message("assistant", key))
        )

    registry().register(SimpleNamespace(register_providers=hookimpl(lambda: {"mine": build})), "mine")
    try:
        model = connect({"provider": "mine", "model": "m", "credential": "c"}, {"c": "key-1"})
    finally:
        registry().unregister("mine")
    assert (model.name, model.complete(HELLO).text) == ("m", "key-1")
    assert connect(model) is model
