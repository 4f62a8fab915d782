"""Against a real model. Start llama-server with a template that calls tools, and set TEMBORY_TEST_LLAMA_URL."""

import os
from types import SimpleNamespace

import pytest

from tests.chat.support import answer, responses

URL = os.environ.get("TEMBORY_TEST_LLAMA_URL")
PRESET = {"provider": "llama.cpp", "baseUrl": URL, "temperature": 0, "maxOutputTokens": 150}
SERVER = SimpleNamespace(preset=lambda provider: PRESET)

pytestmark = pytest.mark.skipif(not URL, reason="TEMBORY_TEST_LLAMA_URL is not set")


def test_a_real_model_calls_a_tool_and_uses_its_result():
    def get_weather(city: str) -> dict:
        """Get the current weather in a city."""
        return {"city": city, "celsius": 17}

    result = answer(SERVER, text="What is the weather in Lisbon? Call get_weather.", tools=[get_weather])
    assert responses(result)[0] == (False, '{"city":"Lisbon","celsius":17}')
    assert "17" in result["text"]


def test_a_real_model_follows_a_schema():
    schema = {
        "type": "object",
        "properties": {"invoice": {"type": "string"}, "total": {"type": "number"}},
        "required": ["invoice", "total"],
        "additionalProperties": False,
    }
    text = "Extract the data. Invoice A-17, total 120.5."
    found = answer(SERVER, text=text, outputSchema=schema, resultFilter="json")
    assert found == {"invoice": "A-17", "total": 120.5}
