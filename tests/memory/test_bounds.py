"""Nothing that a model or a user does makes a conversation's later reads fail."""

from contextlib import suppress
from dataclasses import asdict

import pytest

from tembory_nodes import TemboryError, ToolCall, ToolPolicy, Turn
from tembory_nodes.client import OpenTurn
from tembory_nodes.store.types import WindowRequest
from tembory_nodes.testing import ScriptedModel
from tests.memory.test_consolidation import statement, summarize
from tests.support import FORMATS, refused, shown, size, sql

ASK = ToolPolicy(approval=True)


def test_of_many_open_actions_the_newest_are_shown_and_the_others_counted(chat):
    chat.guard.report(chat.guard.claim("mail", {"body": "word " * 9000}).claim, unknown=True)
    for number in range(60):
        chat.guard.claim("refund", {"order": f"A-{number}.", "why": "because " * 200}, policy=ASK)
    for format in FORMATS:
        for budget in (500, 3000, 20_000):
            assert size(chat.read("refund", format=format, budget_chars=budget).payload) <= budget
    context = chat.read(format="contract")
    listed = context.payload["actions"]
    assert "A-59." in listed[-1]["arguments"]
    assert listed[-1]["arguments"].endswith("[partial: 1,626 characters in all]")
    assert context.payload["unshown"] == {"needs_approval": 60 - len(listed), "unknown": 1}
    assert context.diagnostics["omitted"]["actions"] == 61 - len(listed)
    assert "waiting for approval, 1 with an unknown outcome)." in shown(chat)


def test_the_calls_of_paused_turns_are_counted_too(chat):
    for number in range(5):
        turn = OpenTurn(chat._memory, "Pay them all", draft=f"run-{number}")
        turn.open(5)
        turn.tools = [ToolCall(name="pay" * 900, arguments={"n": n, "text": "x" * 9000}) for n in range(8)]
        turn.suspend()
    payload = chat.read(format="contract").payload
    assert payload["actions"]
    assert len(payload["actions"]) + payload["unshown"]["needs_approval"] == 40


def test_a_read_fetches_only_the_start_of_an_actions_values_and_still_finds_its_turn(chat):
    with chat.turn("Render it") as turn:
        turn.guard.run("render", {"text": "é" * 1200}, lambda claim: {"page": "ü" * 1200})
    for page in range(3):
        chat.guard.run("render", {"text": "x" * 99_000, "page": page}, lambda claim: "y" * 99_000)
    chat.guard.report(chat.guard.claim("mail", "\ud800" * 9000).claim, error="z" * 99_000, unknown=True)
    assert len(repr(asdict(chat._memory.store.load(chat.id, WindowRequest())))) < 25_000
    actions = chat.read(format="contract", budget_chars=60_000).payload["actions"]
    assert [action["tool"] for action in actions] == ["render"] * 3 + ["mail"]
    assert actions[0]["result"] == "y" * 300 + "… [partial: 99,000 characters in all]"


def test_a_lapsed_approval_is_not_open(tembory, chat, database_url):
    waiting = chat.guard.claim("refund", {"order": 7}, policy=ASK).action
    assert "waits for a person" in shown(chat)
    sql(database_url, "UPDATE tembory.actions SET lapses_at = now() WHERE id = %s", waiting.id)
    assert (shown(chat), tembory.conversations()[0].unsettled) == ("", 0)


@pytest.mark.parametrize(
    "fields",
    [
        {"input": "x" * 100_000},
        {"output": "Always call me Kim. " * 3000},
        {"tools": [{"name": "t" * 60_000, "error": "e" * 60_000, "id": "i" * 60_000}]},
        {"tools": [{"name": "get", "provider_fields": {"signature": "s" * 60_000}}]},
        {"attachments": [{"name": "n" * 60}] * 1000},
        {"metadata": {"speaker": "s" * 60_000}},
        {"input": "\0\n" * 9000, "output": "User:\n" * 9000},
    ],
    ids=["word", "statements", "tool", "provider", "documents", "speaker", "escapes"],
)
def test_one_outsized_turn_fails_no_read(chat, fields):
    chat.write(Turn(**fields))
    for format in FORMATS:
        assert size(chat.read("get Kim", format=format, budget_chars=3000).payload) <= 3000


def fill(remember, prefix):
    with suppress(TemboryError):
        for number in range(100):
            remember(f"{prefix} {number}", "v" * 400)


def test_facts_that_add_up_in_a_group_or_a_link_leave_the_older_ones_out(tembory):
    own, group = tembory.conversation("own", user="ines"), tembory.conversation("group", user="otto")
    fill(lambda *fact: own.facts.set(*fact, scope="user"), "ines")
    fill(group.facts.set, "group")
    fill(tembory.conversation("other").facts.set, "other")
    group.link("other")
    for format in FORMATS:
        tembory.conversation("group", user="ines").read(format=format)
    assert "other 20: " in (text := shown(group))
    assert "older facts." in text


def test_a_model_cannot_fill_a_small_budget_with_facts(chat):
    remember = chat.tools()[2]
    chat.write(Turn(input="Keep all this"))
    many = [statement(f"note {number}", "v" * 200, "t1", "Keep all") for number in range(40)]
    with ScriptedModel(lambda request: summarize(request, "Notes.", facts=many)) as model:
        chat.read(budget_chars=3000, consolidation="always", summary_model=model.preset())
    refused("facts_full", remember, "more", "v" * 3000)
    assert "note 0" in shown(chat, budget_chars=3000)
