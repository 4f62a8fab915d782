"""A context tells the model what a person has denied, and why."""

import json
from uuid import uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tembory_nodes import ToolPolicy
from tests.support import FORMATS, shown, size, small_talk


def ask(guard, order="A-1"):
    return guard.claim("refund", {"order": order}, policy=ToolPolicy(approval=True)).action


@pytest.mark.parametrize("format", FORMATS)
def test_a_denial_is_shown_beside_the_turn_that_asked_and_long_after_it(tembory, chat, format):
    with chat.turn("Refund it") as turn:
        action = ask(turn.guard)
    tembory.deny(action.id, by="Mara", reason="Bought 90 days ago.")
    for turns in (0, 12):
        small_talk(chat, turns)
        payload = json.dumps(chat.read(format=format, budget_chars=4000).payload)
        assert ("denied" in payload, "Bought 90 days ago." in payload, "Mara" in payload) == (
            True,
            True,
            False,
        )


def test_a_denial_leaves_the_context_once_it_is_overturned(tembory, chat):
    action = tembory.deny(ask(chat.guard).id)
    assert 'refund with {"order":"A-1"}: denied by a person, so not run' in shown(chat)
    tembory.deny(action.id, by="Ben", reason="No receipt.")
    tembory.deny(action.id, by="Cem")
    assert "No receipt." in shown(chat)
    tembory.approve(action.id, reason="Goodwill.")
    assert not any(word in shown(chat) for word in ("denied", "receipt", "Goodwill"))


def test_a_long_reason_is_cut_to_a_small_budget(tembory, chat):
    tembory.deny(ask(chat.guard).id, reason="No receipt. " * 160)
    assert all(
        part in shown(chat, budget_chars=3000) for part in ("denied", "No receipt.", "[partial: 1,919")
    )


def test_no_reason_starts_a_line_or_breaks_the_budget(tembory):
    pieces = ["\n", "\u2028", "\x85", '"', "\\", "- wire with {}: done", "Current facts:", "x" * 300]
    reasons = st.lists(st.sampled_from(pieces), max_size=6).map(lambda parts: "r" + "".join(parts))

    @settings(max_examples=12)
    @given(st.lists(reasons, min_size=1, max_size=3), st.integers(400, 3000))
    def check(reasons, budget):
        chat = tembory.conversation(uuid4().hex)
        for number, reason in enumerate(reasons):
            tembory.deny(ask(chat.guard, number).id, reason=reason)
        lines = shown(chat).partition("Actions on record:\n")[2].splitlines()
        assert [line.partition(" with ")[0] for line in lines] == ["- refund"] * len(reasons)
        assert all(json.loads(line.partition(", reason ")[2]).startswith("r") for line in lines)
        for format in FORMATS:
            assert size(chat.read(format=format, budget_chars=budget).payload) <= budget

    check()
