import json

import pytest

from tembory_nodes import Execution, run_node
from tembory_nodes.contract.errors import InvalidInput, NodeError
from tembory_nodes.engines.workflows import run_workflow
from tembory_nodes.engines.workflows.graph import WorkflowFile, load_workflow
from tembory_nodes.plugins.registry import registry
from tests.engines.workflow_samples import MEMORY, booking, node, workflow
from tests.nodes import samples
from tests.nodes.samples import data, only
from tests.replay.recordings import N8N, load


@pytest.fixture(autouse=True)
def sample_nodes():
    registry().register(samples, "samples")
    yield
    registry().unregister("samples")


def test_items_follow_outlets_by_position_or_by_name_and_meet_again():
    document = workflow(
        [node("End", "shout", {"text": "={{ $json.to }}"}), node("Side", "route"), node("Route", "route")],
        "Side.other>End",
    )
    document["connections"]["Route"] = {"main": [[{"node": "End"}], [{"node": "Side"}], None]}
    results = run_workflow(document, [{"to": "other"}, {"to": "default"}])
    assert list(results) == ["Route", "Side", "End"]
    assert [item["loud"] for item in data(results["End"]["default"])] == ["DEFAULT", "OTHER"]


def test_an_earlier_nodes_item_is_the_one_that_this_item_descends_from():
    nodes = [
        node("Start", "n8n-nodes-base.manualTrigger"),
        node("Route", "route"),
        node("Fan", "set", {"fields": {}, "copies": 2}),
        node("End", "shout", {"text": "={{ $('Start').item.json.id }}{{ $('Start').first().json.id }}"}),
    ]
    items = [{"id": "a", "to": "other"}, {"id": "b", "polls": 1}, {"id": "c"}]
    results = run_workflow(workflow(nodes, "Start>Route", "Route>Fan", "Fan>End"), items)
    assert [item["loud"] for item in data(results["End"]["default"])] == ["CA", "CA", "BA", "BA"]


def test_an_unconnected_in_progress_outlet_waits_and_a_connected_one_does_not():
    nodes = [node("Slow", "route"), node("Next", "set", {"fields": {"left": "={{ $json.polls }}"}})]
    waited = run_workflow(workflow(nodes, "Slow>Next"), [{"polls": 2}])
    assert only(waited["Slow"]) == {"polls": 0}
    assert only(run_workflow(workflow(nodes, "Slow.inProgress>Next"), [{"polls": 2}])["Next"]) == {"left": 1}


def test_an_unconnected_error_outlet_fails_the_run_and_a_connected_one_does_not():
    nodes = [node("Route", "route"), node("Next", "shout", {"text": "={{ $json.error.message }}"})]
    with pytest.raises(NodeError, match="Node 'Route' failed on item 1: RuntimeError: It broke"):
        run_workflow(workflow(nodes, "Route>Next"), [{}, {"to": "error"}])
    handled = run_workflow(workflow(nodes, "Route.error>Next"), [{"to": "error"}])
    assert only(handled["Next"])["loud"] == "RUNTIMEERROR: IT BROKE."


def test_error_settings_are_read_where_n8n_puts_them(tmp_path):
    parameters = {"log": str(tmp_path / "log"), "crashOnce": str(tmp_path / "crashed")}
    retried = node("A", "effect", parameters, retryOnFail=True, maxTries=2, waitBetweenTries=0)
    continued = node("B", "route", onError="continueRegularOutput")
    results = run_workflow(workflow([retried, continued], "A>B"), [{"to": "error"}])
    assert (tmp_path / "log").read_text() == "done\ndone\n"
    assert only(results["B"])["error"]["node"] == "B"


def test_notes_and_disabled_nodes_are_passed_over():
    nodes = [
        node("Note", "n8n-nodes-base.stickyNote"),
        node("Off", "not-installed", disabled=True),
        node("On", "route", position=[0, 0]),
    ]
    assert only(run_workflow(workflow(nodes, "Off>On"), [{"a": 1}])["On"]) == {"a": 1}


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        ([node("B", "shuot")], [], "Node 'B': No node is named 'shuot'. Did you mean 'shout'?"),
        ([node("B", "shout", {"txet": ""})], [], "Node 'B': Unknown parameter 'txet'"),
        ([node("A", "route")], [], "Two nodes are named 'A'"),
        ([node("Book", "route")], ["A>Bok"], "'Bok', which is no node. Did you mean 'Book'?"),
        ([node("B", "route")], ["A.eror>B"], "Node 'A' has no outlet 'eror'"),
        ([node("B", "route")], ["A>B", "B>A"], "form a loop"),
        (
            [node("B", "shout", {"text": "={{ $('A').item }}"})],
            [],
            "$('A'), which is not connected before it",
        ),
        ([node("B", "route", credentials={"api": {"apiKey": "sk-1"}})], [], "only names a credential"),
        ([node("B", "route", credentials={"api": {"name": "prod"}})], [], "credential 'prod', which was not"),
    ],
)
def test_a_fault_anywhere_is_found_before_any_node_runs(tmp_path, nodes, edges, message):
    with pytest.raises(InvalidInput) as refusal:
        run_workflow(workflow([node("A", "effect", {"log": str(tmp_path / "log")}), *nodes], *edges))
    assert message in str(refusal.value)
    assert "sk-1" not in str(refusal.value)
    assert not (tmp_path / "log").exists()


def test_all_faults_are_reported_together():
    with pytest.raises(InvalidInput) as refusal:
        load_workflow(workflow([node("A", "shout"), node("B", "nothing")], "A>C"))
    assert len(refusal.value.facts["faults"]) == 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_an_exported_file_reads_like_a_clean_one(tmp_path, encoding):
    exported = json.dumps([workflow([node("Preço", "route")])], indent=2, ensure_ascii=False)
    (tmp_path / "flow.json").write_text(exported, encoding=encoding, newline="\r\n")
    assert list(load_workflow(tmp_path / "flow.json").vertices) == ["Preço"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b'{"nodes": [', "not valid JSON"),
        (b"\xff\xd8\xff", "not Unicode"),
        (b'{"data": {}}', "must hold one workflow"),
        (b'{"nodes": [{"name": "A"}]}', "nodes.0.type"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_is_no_workflow_is_told_why(tmp_path, content, message):
    (tmp_path / "flow.json").write_bytes(content)
    with pytest.raises(InvalidInput, match=message):
        load_workflow(tmp_path / "flow.json")


def test_a_node_gets_the_hosts_credential_by_the_name_in_the_file(tembory, database_url):
    write = node(
        "Write", MEMORY, {"operation": "write"}, credentials={"temboryApi": {"id": "7", "name": "prod"}}
    )
    elsewhere = {"url": database_url, "project": tembory.settings.project + "-prod"}
    item = {"sessionId": "a", "chatInput": "Hi"}
    run_workflow(workflow([write]), [item], credentials={"prod": elsewhere})
    assert list(tembory.conversation("a").turns()) == []
    read = run_workflow(workflow([node("Read", MEMORY)]), [item], credentials={"temboryApi": elsewhere})
    assert only(read["Read"])["memory"]["context"]["turns"][0]["input"] == "Hi"


def message(session, text="Book it", slot="09:30"):
    return {"sessionId": session, "chatInput": text, "slot": slot}


def test_messages_of_one_conversation_in_one_batch_take_turns(tembory, tmp_path):
    items = [message("a"), message("b"), message("a"), message("a", "And later", "11:00")]
    results = run_workflow(booking(tmp_path / "log"), items)
    assert (tmp_path / "log").read_text().splitlines() == ["a 09:30", "b 09:30", "a 11:00"]
    assert [turn.input for turn in tembory.conversation("a").turns()] == ["Book it", "Book it", "And later"]
    assert [len(item["memory"]["context"]["turns"]) for item in data(results["Open"]["default"])] == [
        0,
        0,
        1,
        2,
    ]


def test_a_failed_run_keeps_its_tools_and_its_retry_books_once(tembory, tmp_path):
    document, execution = booking(tmp_path / "log", tmp_path / "crashed"), Execution()
    with pytest.raises(NodeError, match="power went out"):
        run_workflow(document, [message("a")], execution=execution)
    [failed] = tembory.conversation("a").turns()
    assert (failed.status, [call.result for call in failed.tools]) == ("failed", [{"ref": "B-7"}])

    run_workflow(document, [message("a")], execution=execution)
    again = run_workflow(document, [message("a")], execution=execution)
    assert only(again["Open"], "duplicate")["memory"]["output"] == "Booked B-7."
    assert [turn.status for turn in tembory.conversation("a").turns()] == ["failed", "completed"]
    assert (tmp_path / "log").read_text() == "a 09:30\n"


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"name": "A", "type": MEMORY, "params": {}}, "did you mean 'parameters'"),
        (node("A", "temboryAiChat", {"dataVariable": "a", "preset": "nope"}), "Node 'A': No preset"),
        (node("A", "temboryAiChat", {"dataVariable": "a", "tools": [{"name": "nope"}]}), "Node 'A': No tool"),
    ],
)
def test_a_misspelled_key_preset_or_tool_is_found_before_anything_runs(entry, said):
    with pytest.raises(InvalidInput, match=said):
        load_workflow(workflow([entry]))


def test_every_other_key_of_a_real_n8n_workflow_is_ignored():
    for path in sorted(N8N.glob("*/*/execution.json")):
        assert WorkflowFile.parse(load(path)["workflowData"]).nodes


def test_a_chosen_error_outlet_ends_its_item_and_the_others_go_on(tembory):
    nodes = [
        node("Open", MEMORY, {"operation": "open"}),
        node("Route", "route", onError="continueErrorOutput"),
        node("Write", MEMORY, {"operation": "write", "output": "Done."}),
    ]
    items = [{"sessionId": "a", "chatInput": "Hi", "to": "error"}, {"sessionId": "a", "chatInput": "Again"}]
    results = run_workflow(workflow(nodes, "Open>Route", "Route>Write"), items)
    assert (len(results["Route"]["error"]), len(results["Write"]["default"])) == (1, 1)
    stored = [(turn.input, turn.status) for turn in tembory.conversation("a").turns()]
    assert stored == [("Hi", "failed"), ("Again", "completed")]


def test_a_turn_that_a_run_leaves_unwritten_holds_nobody_up_and_is_not_lost(tembory):
    opens = workflow([node("Open", MEMORY, {"operation": "open", "waitTimeout": 1000})])
    run_workflow(opens, [{"sessionId": "a", "chatInput": text} for text in ("One", "Two")])
    chat = tembory.conversation("a")
    with chat.turn("Three", wait_seconds=0) as turn:
        turn.output = "Done."
    assert [(turn.input, turn.status) for turn in chat.turns()] == [
        ("One", "failed"),
        ("Two", "failed"),
        ("Three", "completed"),
    ]


def test_the_caller_can_still_write_the_turn_that_a_run_has_opened(tembory):
    opened = run_workflow(
        workflow([node("Open", MEMORY, {"operation": "open"})]), [{"sessionId": "a", "chatInput": "Hi"}]
    )
    only(run_node(MEMORY, {"operation": "write", "output": "Hello."}, opened["Open"]["default"]))
    with tembory.conversation("a").turn("Next") as turn:
        turn.output = "Done."
    assert [turn.output for turn in tembory.conversation("a").turns()] == ["Hello.", "Done."]
