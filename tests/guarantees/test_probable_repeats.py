"""`similar = "ask"` as the default policy, at each entry."""

import json

import pytest

from tembory_nodes.testing import Call
from tests.gateway.serving import every_api, serving
from tests.guarantees.desk import BOOK, POLICIES

ASKING = POLICIES | {"*": {"similar": "ask"}}


@pytest.fixture(scope="module")
def gateway(database_url, shared_model):
    with serving(database_url, every_api(shared_model.server), policies=ASKING) as running:
        yield running


@pytest.fixture
def desk(desk, monkeypatch):
    monkeypatch.setenv("TEMBORY_POLICIES", json.dumps(ASKING))
    return desk


def test_a_probable_repeat_is_held_once_and_runs_when_asked_again(entry, model, desk):
    respelled, insisted = Call("book", {"item": "a1"}), Call("book", {"item": "#A-1"})
    model.plans["Book it"] = [BOOK, "Booked."]
    model.plans["Is it booked?"] = [respelled, "It is."]
    model.plans["Book another"] = [insisted, insisted, "Booked again."]

    entry.answer("Book it", "m1")
    assert entry.answer("Is it booked?", "m2") == "It is."
    assert desk.effects == ["book"]
    assert "looks like a repeat" in model.prompts("Is it booked?")[-1]

    assert entry.answer("Book another", "m3") == "Booked again."
    assert desk.effects == ["book", "book"]
