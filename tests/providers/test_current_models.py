"""The models that we default to or recommend, against the SDKs' lists. Only a newer SDK can turn this red."""

import inspect
import re
from pathlib import Path
from typing import get_args

import pytest
from anthropic.resources.messages.messages import DEPRECATED_MODELS
from anthropic.types import Model
from openai.types import EmbeddingModel
from openai.types.shared import chat_model

from tembory_nodes.providers.presets import SERVICES

ROOT = Path(__file__).parents[2]
# A family, such as `gpt-oss` or `gpt-5*`, is no model's name.
NAME = re.compile(
    r"\b(?:gpt-\d|claude-(?:[a-z]+-)?\d|text-embedding-\w|o\d(?=-mini\b|[\"`]))(?:[.-]?\w)*+(?![-.]?[*…])"
)
LISTED = {*get_args(chat_model.ChatModel), *get_args(EmbeddingModel), *get_args(get_args(Model)[0])}
# OpenAI gives its shutdown dates only in the text below the list.
ENDING = {*NAME.findall(inspect.getsource(chat_model).partition("Deprecated values:")[2]), *DEPRECATED_MODELS}
CURRENT = LISTED - ENDING


def test_the_announced_shutdowns_are_found_in_the_sdk():
    assert {"gpt-5-mini", "gpt-4.1-mini", "o3"} & CURRENT == set()


@pytest.mark.parametrize("provider", ["openai", "openai-responses", "anthropic"])
def test_a_default_model_is_listed_and_has_no_shutdown_date(provider):
    assert SERVICES[provider].default_model in CURRENT


def test_so_is_every_model_in_the_examples_and_the_docs():
    files = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*")]
    named = {
        (str(file.relative_to(ROOT)), name)
        for file in files
        if file.suffix in (".md", ".py", ".json", ".toml")
        for name in NAME.findall(file.read_text(encoding="utf-8"))
    }
    assert any(file.startswith("examples") for file, _ in named)
    assert {(file, name) for file, name in named if name not in CURRENT} == set()
