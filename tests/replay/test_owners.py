"""Conversations that n8n keeps apart stay apart."""

import sys

from tests.replay.recordings import execution, later, node, read, replaced, save


def in_workflow(identity, minutes):
    recorded = later(execution("greeting"), f"{identity}-{minutes}", minutes=minutes)
    recorded["workflowData"]["id"] = identity
    return recorded


def test_two_workflows_share_no_simple_memory_in_any_order_of_imports(replay, tembory, tmp_path):
    replay(save(tmp_path, in_workflow("clinic", 5)), "--store")
    both = save(tmp_path, in_workflow("pizzeria", 1), in_workflow("clinic", 9))
    first, second = (turn["conversation"] for turn in replay(both, "--store")["turns"])
    assert (first, second.partition("/")[0]) == ("sess-a", "sess-a@clinic")

    owners = [turn.metadata["n8n"]["workflow"] for turn in tembory.conversation("sess-a").turns()]
    assert [owner.partition("/")[0] for owner in owners] == ["clinic", "clinic"]
    apart = tembory.conversation(second.replace("clinic", "pizzeria"))
    assert len(list(apart.turns())) == 1


def test_a_key_in_javascript_keeps_tenants_apart_with_the_extra_and_without(tmp_path, monkeypatch):
    recorded = execution("greeting")
    recorded["workflowData"]["settings"] = {"timezone": "Asia/Tokyo"}
    key = "={{ ['north', $json.sessionId, $now.zoneName].join(':') }}"
    node(recorded, "Simple Memory")["parameters"] = {"sessionIdType": "customKey", "sessionKey": key}
    path = save(tmp_path, recorded, later(replaced(recorded, "north", "south"), "2", minutes=1))
    assert [turn.conversation for turn in read(path)[0]] == [
        "north:sess-a:Asia/Tokyo",
        "south:sess-a:Asia/Tokyo",
    ]

    monkeypatch.setitem(sys.modules, "py_mini_racer", None)
    assert [(turn.conversation, turn.flags) for turn in read(path)[0]] == [(None, ["key_not_evaluated"])] * 2
