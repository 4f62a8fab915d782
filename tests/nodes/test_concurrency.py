"""Several items at once."""

import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tembory_nodes import Node, TemboryError, arun_node, run_node
from tembory_nodes.testing import Reply, ScriptedModel
from tests.support import cancel_once, leases

CHAT = "temboryAiChat"


class Calls(Node):
    """Calls a function with each item."""

    name = "calls"

    def __init__(self, function):
        self.function = function

    def run(self, step):
        self.function(step.json)
        return step.json


def asking(model, **more):
    return {
        "preset": model.preset(),
        "text": "={{ $json.chatInput }}",
        "dataVariable": "ai",
        "memory": True,
        **more,
    }


@given(st.lists(st.sampled_from(["a", "b", "c", None]), max_size=20), st.integers(1, 6))
def test_every_item_runs_once_and_a_conversations_items_run_in_order(chats, concurrency):
    items, ran = [{"sessionId": chat, "n": n} for n, chat in enumerate(chats)], []
    outlets = run_node(Calls(ran.append), items=items, concurrency=concurrency)
    assert [item["json"] for item in outlets["default"]] == items == sorted(ran, key=lambda item: item["n"])
    for chat in "abc":
        assert [item for item in ran if item["sessionId"] == chat] == [
            item for item in items if item["sessionId"] == chat
        ]


def test_as_many_items_run_at_once_as_were_asked_for():
    together, threads = threading.Barrier(3, timeout=30), set()
    run_node(
        Calls(lambda _: (together.wait(), threads.add(threading.get_ident()))), items=[{}] * 6, concurrency=3
    )
    assert len(threads) == 3


def test_a_conversation_that_a_parameter_names_keeps_its_order(tembory):
    items = [{"who": who, "chatInput": str(n)} for n in range(4) for who in "ab"]
    with ScriptedModel(lambda request: "Noted.") as model:
        run_node(CHAT, asking(model, conversationId="={{ $json.who }}"), items, concurrency=8)
    assert [[turn.input for turn in tembory.conversation(who).turns()] for who in "ab"] == [list("0123")] * 2


def test_linked_ids_keep_their_order(tembory):
    tembory.conversation("a").append("Hi", role="user")
    tembory.conversation("a").link("b")
    items = [{"sessionId": "ab"[n % 2], "chatInput": str(n), "output": "Noted."} for n in range(12)]
    run_node("temboryAgentMemoryV2", {"operation": "write"}, items, concurrency=8)
    assert [turn.input for turn in tembory.conversation("a").turns()] == ["Hi", *map(str, range(12))]


def test_stop_starts_no_further_item_and_names_the_earliest_failure():
    together, ran = threading.Barrier(2, timeout=30), []

    def fail(item):
        ran.append(item["n"])
        together.wait()
        raise RuntimeError("It broke.")

    with pytest.raises(TemboryError, match="failed on item 0"):
        run_node(Calls(fail), items=[{"n": n} for n in range(5)], concurrency=2)
    assert sorted(ran) == [0, 1]


def test_a_cancelled_batch_holds_no_conversation(database_url, project):
    asked = threading.Event()
    together = threading.Barrier(2, asked.set, timeout=30)
    with ScriptedModel(lambda request: (together.wait(), Reply(delay_seconds=60))[1]) as model:
        items = [{"sessionId": who, "chatInput": "Hi"} for who in "abc"]
        cancel_once(asked, lambda: arun_node(CHAT, asking(model), items, concurrency=2))
        assert (leases(database_url, project), len(model.requests)) == (0, 2)


@pytest.mark.parametrize("concurrency", [0, 65, 1.5, "2", True])
def test_a_wrong_concurrency_is_refused(concurrency):
    with pytest.raises(TemboryError, match="from 1 to 64"):
        run_node(Calls(print), concurrency=concurrency)
