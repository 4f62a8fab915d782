from dataclasses import replace

import pytest

from tests.gateway.serving import every_api, serving
from tests.guarantees.desk import BOOK, POLICIES

LIMIT = 30_000


@pytest.fixture(scope="module")
def gateway(database_url, shared_model):
    upstream = every_api(shared_model.server)
    with serving(database_url, upstream, policies=POLICIES, max_turn_bytes=LIMIT) as running:
        yield running


@pytest.fixture
def desk(desk, monkeypatch):
    monkeypatch.setenv("TEMBORY_MAX_TURN_BYTES", str(LIMIT))
    return replace(desk, padding=5 * LIMIT)


def test_a_turn_whose_tool_returned_too_much_is_stored_with_the_result_cut(entry, desk, model, chat):
    model.plans["Book it"] = [BOOK, "Booked."]
    assert entry.answer("Book it", "m1") == "Booked."
    [turn] = chat.turns()
    assert (turn.input, turn.output, turn.status, desk.effects) == (
        "Book it",
        "Booked.",
        "completed",
        ["book"],
    )
    assert "Done with A-1." in turn.tools[0].result
    assert "cut: too large to store]" in turn.tools[0].result
