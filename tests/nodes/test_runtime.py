import asyncio
import copy
import pickle
import threading

import pytest

from tembory_nodes import Execution, Node, Output, TemboryError, arun_node, run_node
from tembory_nodes.contract.errors import InvalidInput, NodeError
from tembory_nodes.n8n.javascript import is_installed
from tembory_nodes.nodes.runtime.configured import ConfiguredNode
from tests.nodes.samples import Route, Set, Shout, data, only


def node_that(behaviour, base=Node):
    return type("Probe", (base,), {"name": "probe", "run": lambda self, step: behaviour(step)})


def test_parameters_resolve_per_item_and_outputs_know_their_input():
    items = [{"json": {"n": 2}}, {"json": {"n": 0}}, {"json": {"n": 1}, "binary": {"file": "x"}}]
    result = run_node(Set, {"fields": {"was": "={{ $json.n }}"}, "copies": "={{ $json.n }}"}, items)
    assert result == {
        "default": [
            {"json": {"was": 2}, "pairedItem": {"item": 0}},
            {"json": {"was": 2}, "pairedItem": {"item": 0}},
            {"json": {"was": 1}, "pairedItem": {"item": 2}, "binary": {"file": "x"}},
        ]
    }


def test_the_host_supplies_variables_the_execution_and_earlier_nodes():
    result = run_node(
        Shout,
        {"text": "={{ $vars.a }}{{ $execution.id }}{{ $('Chat').item.json.c }}"},
        execution=Execution(id="b", variables={"a": "a"}),
        upstream={"Chat": [{"json": {"c": "c"}}]},
    )
    assert only(result) == {"loud": "ABC"}


@pytest.mark.parametrize(
    ("node", "parameters", "message"),
    [
        (Shout, {}, "Parameter 'text' is required"),
        (Shout, {"text": "a", "times": "many"}, "Parameter 'times': expected a valid integer"),
        (Shout, {"text": "={{ $json.a }}", "times": 0}, "Parameter 'times': expected greater than"),
        (Shout, {"text": "a", "tiems": "={{ 2 }}"}, "Unknown parameter 'tiems'. Did you mean 'times'?"),
        (Shout, {"text": "a", "width": 3}, "Did you mean 'style.width'?"),
        (Shout, {"text": "a", "style": {"widht": 3}}, "'style.widht'. Did you mean 'style.width'?"),
        (Shout, {"text": "a", "style": {"case": "title"}}, "'style.case': expected 'upper' or 'lower'"),
        (Shout, {"text": "a", "zzz": 1}, "Use one of: text, times, style"),
        (Shout, {"text": "a", "onEror": "stop"}, "Did you mean 'onError'?"),
        (Shout, {"text": "a", "onError": "ignore"}, "Parameter 'onError': expected 'stop'"),
        (Shout, {"text": "a", "retryOnFail": {"tries": 0}}, "Parameter 'retryOnFail.tries'"),
        (
            Shout,
            {"text": "={{ 1 + }}"},
            f"Parameter 'text': `1 +` {'is not valid JavaScript' if is_installed() else 'does more than'}",
        ),
        (Shout, ["text"], "must be an object"),
        (Set, {}, "Parameter 'fields' is required"),
        (Set, {"fields": {"a": "={{ 1 }}"}, "copies": "two"}, "Parameter 'copies': expected type 'integer'"),
        (Set, {"fields": ["={{ 1 }}"]}, "Parameter 'fields': expected type 'object'"),
        (Set, {"fields": {}, "copise": 2}, "Did you mean 'copies'?"),
    ],
)
def test_wrong_parameters_are_named_even_with_no_item_to_run(node, parameters, message):
    with pytest.raises(InvalidInput) as refusal:
        run_node(node, parameters, [], name="Step 1")
    assert str(refusal.value).startswith("Node 'Step 1': ")
    assert message in str(refusal.value)


def test_an_expression_is_validated_once_it_is_resolved():
    parameters = {"text": "a", "style": {"width": "={{ $json.n }}"}, "onError": "errorOutlet"}
    result = run_node(Shout, parameters, [{"n": 1}, {"n": "private text"}])
    assert data(result["default"]) == [{"n": 1, "loud": "A"}]
    error = result["error"][0]["json"]["error"]
    assert (error["code"], error["parameter"], error["node"]) == ("invalid_parameter", "style.width", "shout")
    assert "private text" not in error["message"]


@pytest.mark.parametrize("items", ["text", 5, [5], [{"json": "text"}], [{"json": None}]])
def test_what_is_no_item_is_refused(items):
    with pytest.raises(InvalidInput, match="must be"):
        run_node(Route, {}, items)


def test_a_node_cannot_change_the_callers_items():
    items = [{"json": {"a": 1}}]
    before = copy.deepcopy(items)
    assert only(run_node(node_that(lambda step: step.json.update(a=2) or step.json), {}, items)) == {"a": 2}
    assert items == before


FAILING = [{"to": "default"}, {"to": "error"}, {"to": "other"}]


def test_stop_raises_with_the_node_the_item_and_the_cause():
    with pytest.raises(NodeError, match="Node 'route' failed on item 1: RuntimeError: It broke") as failure:
        run_node(Route, {"onError": "stop"}, FAILING)
    again = pickle.loads(pickle.dumps(failure.value))
    assert again.to_json() == failure.value.to_json()
    assert again.facts == {"node": "route", "item": 1}


@pytest.mark.parametrize(
    ("options", "outlet"),
    [({}, "error"), ({"onError": "continue"}, "default"), ({"onError": "continueErrorOutput"}, "error")],
)
def test_a_failed_item_takes_no_other_with_it(options, outlet):
    result = run_node(Route, options, FAILING)
    assert result[outlet][-1]["pairedItem"] == {"item": 1}
    assert result[outlet][-1]["json"]["error"]["message"] == "RuntimeError: It broke."
    assert data(result["other"]) == [{"to": "other"}]


def test_a_node_without_an_error_outlet_stops_by_default():
    with pytest.raises(NodeError, match="ZeroDivisionError"):
        run_node(node_that(lambda step: 1 / 0))


@pytest.mark.parametrize(
    ("error", "tries", "attempts", "outlet"),
    [(OSError(), 5, 3, "default"), (OSError(), 2, 2, "error"), (InvalidInput("No."), 5, 1, "error")],
)
def test_retries_keep_the_key_and_skip_wrong_input(error, tries, attempts, outlet):
    keys = []

    def flaky(step):
        keys.append(step.key("same"))
        if len(keys) < 3:
            raise error
        return {}

    only(
        run_node(node_that(flaky), {"retryOnFail": {"tries": tries, "wait": 1}, "onError": "errorOutlet"}),
        outlet,
    )
    assert keys == [keys[0]] * attempts


def test_keys_repeat_for_a_retry_and_for_nothing_else():
    node = node_that(lambda step: {"key": step.key(step.json["text"])})

    def keys(*texts, execution="run-1", **host):
        result = run_node(
            node, {}, [{"text": text} for text in texts], execution=Execution(id=execution), **host
        )
        return [item["key"] for item in data(result["default"])]

    first = keys("yes", "no", "yes")
    assert keys("yes", "no", "yes") == first
    assert keys("no") == [first[1]]
    others = [*keys("yes", execution="run-2"), *keys("yes", name="Other"), *keys("yes", run=1)]
    assert len({*first, *others}) == 6


def test_a_plugins_exception_never_shows_a_secret():
    def leak(step):
        raise OSError(f"401 for https://api.test/?key={step.credential('shop')['apiKey']}")

    with pytest.raises(NodeError, match=r"key=\*\*\*") as failure:
        run_node(node_that(leak), credentials={"shop": {"apiKey": "sk-12345"}})
    assert failure.value.__cause__.__cause__ is None


def test_a_missing_credential_is_named():
    with pytest.raises(TemboryError, match="credential 'shop' is missing"):
        run_node(node_that(lambda step: step.credential("shop")))


@pytest.mark.parametrize(("returned", "message"), [("text", "a str"), (Output({}, "nowhere"), "'nowhere'")])
def test_a_node_that_breaks_its_declaration_is_told_how(returned, message):
    with pytest.raises(NodeError, match=message):
        run_node(node_that(lambda step: returned))


def test_a_configured_node_pickles():
    configured = ConfiguredNode(Set, {"fields": {"a": 1}, "onError": "errorOutlet"}, "Mine")
    again = pickle.loads(pickle.dumps(configured))
    assert (again.name, again.outlets, again.parameters) == (
        "Mine",
        ("default", "error"),
        {"fields": {"a": 1}},
    )


def test_async_steps_block_neither_the_loop_nor_each_other():
    steps = 50  # More than the loop's own pool has threads.
    barrier = threading.Barrier(steps, timeout=30)
    node = node_that(lambda step: {"arrival": barrier.wait()})

    async def run_all():
        return await asyncio.gather(*(arun_node(node) for _ in range(steps)))

    assert sorted(only(result)["arrival"] for result in asyncio.run(run_all())) == list(range(steps))
