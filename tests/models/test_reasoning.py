"""Reasoning that a server has left in a reply, at the entries where someone else calls the model."""

import pytest

from tembory_nodes import Turn
from tembory_nodes.testing import ScriptedModel
from tests.models.test_rules import agents_sdk, langchain
from tests.support import FORMATS

RAW = "<think>\nPerhaps refund it all.\n</think>\n\nIt has shipped."


@pytest.mark.parametrize("ask", [langchain, agents_sdk])
def test_an_adapter_stores_only_the_answer(chat, ask):
    with ScriptedModel([RAW]) as model:
        ask(model, chat, ("openai-compatible", "qwen3"), "Where is it?", [])
    assert [turn.output for turn in chat.turns()] == ["It has shipped."]


@pytest.mark.parametrize("format", FORMATS)
def test_a_raw_reply_is_kept_as_it_was_written_and_replayed_without_its_reasoning(chat, format):
    chat.write(Turn(input="Where is it?", output=RAW))
    context = str(chat.read("refund", format=format).payload)
    assert ("It has shipped." in context, "Perhaps" in context) == (True, False)
    assert [turn.output for turn in chat.turns()] == [RAW]
