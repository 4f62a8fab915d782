"""What expressions give: as in n8n, and in our own nodes."""

import json
import pickle
import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from tembory_nodes import run_node
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.engines.n8n.evaluation import evaluate as as_n8n
from tembory_nodes.n8n.expressions import (
    UNDEFINED,
    Scope,
    Upstream,
    evaluate,
    identifier,
    needs_javascript,
    nodes_read_by,
    pieces,
    resolve,
    split,
)
from tembory_nodes.n8n.javascript import is_installed, run_code
from tembory_nodes.nodes.runtime.configured import ConfiguredNode

FIXTURES = Path(__file__).parents[2] / "fixtures" / "n8n"
RECORDED = json.loads((FIXTURES / "expressions.json").read_text("utf-8"))
METHODS = json.loads((FIXTURES / "expression-methods.json").read_text("utf-8"))
ITEM = {"name": "Mira", "phone": "555", "none": None, "blank": " ", "order": {"id": 7}, "shop": "nullarbor"}
OWN = Scope(
    [{"json": {}, "origins": {"Chat": 0}}, {"json": ITEM, "origins": {"Chat": 2}}],
    index=1,
    nodes=Upstream({"Chat": [{"json": {"id": name}} for name in "abc"]}),
    now=datetime(2027, 4, 1, 9, 30, tzinfo=UTC),
)
N8N = replace(OWN, like_n8n=True, timezone="Asia/Tokyo", workflow={"name": "Desk"}, from_ai={"day": "Monday"})


def outcome(expression):
    given = {
        "upstream": RECORDED["upstream"],
        "variables": RECORDED["vars"],
        "timezone": RECORDED["timezone"],
    }
    try:
        return as_n8n(expression, RECORDED["json"], now=datetime.fromisoformat(RECORDED["now"]), **given)
    except InvalidInput:
        return InvalidInput


@pytest.mark.parametrize("cases", [RECORDED["cases"], METHODS], ids=["server", "evaluator"])
def test_expressions_give_what_n8n_gave(cases):
    expected = {
        case["expression"]: InvalidInput if "error" in case else case.get("expected") for case in cases
    }
    assert {expression: outcome(expression) for expression in expected} == expected


def test_evaluate_takes_items_in_both_forms_and_names_a_wrong_zone():
    upstream = {"A": [{"json": {"n": 2}}, {"n": 3}], "B": {"n": 4}}
    total = "={{ $json.n + $('A').item.json.n + $('A').last().json.n + $('B').item.json.n }}"
    assert as_n8n(total, {"json": {"n": 1}}, upstream=upstream) == 10
    with pytest.raises(InvalidInput, match="'Mars' is no time zone"):
        as_n8n("={{ $now }}", timezone="Mars")


KEYS = st.sampled_from(["a", "b", "0", "1", "length"])
NUMBERS = st.integers(-(2**53), 2**53) | st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | st.text("a é🙂", max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)
STARTS = [
    "$json.a",
    "$json.b",
    "$input.last().json",
    "$fromAI('a', '', 'json', 4)",
    "$('A').all()",
    "undefined",
]
STEPS = [".a", "?.a", ".b", "?.b", "[0]", "?.[1]", ".length", "['0']", "[$json.b]", "[$json.absent]"]
CHAINS = st.builds(
    lambda start, steps: start + "".join(steps),
    st.sampled_from(STARTS),
    st.lists(st.sampled_from(STEPS), max_size=3),
)


@seed(16)
@settings(max_examples=100, deadline=None, database=None)
@given(
    VALUES,
    VALUES,
    st.sampled_from([" || ", " ?? "]),
    st.lists(CHAINS | st.just("$now"), min_size=1, max_size=3),
)
def test_python_and_the_sandbox_agree(a, b, operator, chains):
    data = {"a": a, "b": b}
    scope = replace(
        N8N, items=[{"json": data}], index=0, from_ai=data, nodes=Upstream({"A": [{"json": data}]})
    )
    code = operator.join(chains)
    for template in ("={{ CODE }}", "=<{{ CODE }}>"):
        in_python, in_sandbox = template.replace("CODE", code), template.replace("CODE", f"(0, {code})")
        assert (needs_javascript(in_python), needs_javascript(in_sandbox)) == (False, True)
        assert evaluate(in_python, scope) == evaluate(in_sandbox, scope)


@pytest.mark.parametrize(
    ("source", "own", "n8n"),
    [
        ("={{ $json.order }} {{ [$json.order] }}", '{"id":7} [{"id":7}]', "[object Object] [object Object]"),
        ("={{ $now }}", "2027-04-01T09:30:00.000+00:00", "2027-04-01T18:30:00.000+09:00"),
        ("={{ $now.hour }}", 9, 18),
        ("={{ $json.absent?.trim() }}", None, UNDEFINED),
        ("={{ $node['Chat'].json.id }}{{ $node['Chat'].json.id.trim() }}", "cc", "bb"),
        ("={{ $('Chat').itemMatching(0).json.id + $('Chat').item.json.id + $itemIndex }}", "ac1", "ac1"),
        ("={{ $if($('Later').isExecuted, $('Later').item, $workflow.name) }}", None, "Desk"),
        ("={{ `a\\n${1}` }}", "a\n1", "a\n 1"),
    ],
)
def test_our_own_nodes_keep_their_rules(source, own, n8n):
    assert (evaluate(source, OWN), evaluate(source, N8N)) == (own, n8n)


def test_undefined_is_never_inside_a_value():
    parameters = {"gone": "={{ $json.absent.deep }}", "list": ["={{ $json.absent }}", "={{ [undefined] }}"]}
    assert resolve(parameters, N8N) == {"list": [None, [None]]}
    assert pickle.loads(pickle.dumps(UNDEFINED)) is UNDEFINED


def test_pieces_are_worded_as_in_n8n():
    assert pieces("=a {{ $json.order }}{{ [1, 2] }}", N8N) == [
        ("a ", True),
        ("[object Object]", False),
        ("1,2", False),
    ]


@pytest.mark.parametrize("scope", [OWN, N8N], ids=["own", "n8n"])
def test_an_identifier_is_blank_when_javascript_glued_in_a_missing_part(scope):
    glued = [
        "'wa:' + PART",
        "PART + ':' + $json.name",
        "`wa:${PART}`.toUpperCase()",
        "('wa:' + PART).hash()",
        "['wa', PART].join(':')",
        "'wa:'.concat(PART)",
        "'wa:' + (PART ?? '')",
        "'wa:' + String(PART)",
        "'wa:' + ($json.name ? ':' + PART : '')",
    ]
    for code in glued:
        for part in ("absent", "none", "blank", "order", "absent.deep"):
            assert identifier("={{ " + code.replace("PART", f"$json.{part}") + " }}", scope) == "", (
                code,
                part,
            )
        assert identifier("={{ " + code.replace("PART", "$json.shop") + " }}", scope), code
    assert identifier("={{ 'wa:' + ($json.absent || $json.phone) + '' }}", scope) == "wa:555"
    assert identifier("={{ $json.phone + ($json.thread ? ':' + $json.thread : '') }}", scope) == "555"


def test_a_template_is_read_without_running_it():
    source = "=a {{ $('A').item }}\\{{ b }}{{ $node[\"B's\"].x + $items(`C`) /* $('D') */ + \"$('E')\" }}{{ $node.F ("
    assert nodes_read_by(source) == {"A", "B's", "C", "F"}
    assert split("=a {{ 1 }}\\{{ b }}{{2}}") == [
        ("a ", False),
        (" 1 ", True),
        ("\\{{ b }}", False),
        ("2", True),
    ]


def chat(prompt):
    return ConfiguredNode("temboryAgentMemoryV2", {"operation": "read", "conversationId": prompt})


def test_a_node_is_checked_before_any_item_runs():
    assert chat("={{ $('A').item.json.id + $('B').all().length }}").referenced_nodes == {"A", "B"}
    with pytest.raises(InvalidInput, match=r"Parameter 'conversationId': .* not valid JavaScript") as refusal:
        run_node(
            "temboryAgentMemoryV2", {"operation": "read", "conversationId": "={{ 'sk-0123456789abc' + }}"}, []
        )
    assert "0123456789" not in str(refusal.value)


def test_without_the_extra_only_data_is_read(monkeypatch):
    monkeypatch.setitem(sys.modules, "py_mini_racer", None)
    assert not is_installed()
    tool = "={{ /*n8n-auto-generated-fromAI-override*/ $fromAI('day', ``, 'string') }}"
    assert evaluate(tool + " {{ $fromai('n', '', 'number', 2) }}", N8N) == "Monday 2"
    with pytest.raises(InvalidInput, match="needs the 'javascript' extra") as refusal:
        chat("={{ $json.id.trim() }}")
    assert (refusal.value.code, refusal.value.facts["extra"]) == ("unsupported_expression", "javascript")


def test_a_code_tool_reads_its_query_and_the_item():
    code = """
        await new Promise((resolve) => setTimeout(resolve, 60000));
        console.log(query);
        return [query.day, $json.name, $('Chat').item.json.id, DateTime.now().toFormat('HH:mm'), btoa('a'),
                Buffer.from('é').toString('hex')];
    """
    assert run_code(code, {"day": 3}, N8N) == [3, "Mira", "c", "18:31", "YQ==", "c3a9"]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("\nthrow new Error('No seats')", "No seats [line 2]"),
        ("return query.a.b", "Cannot read properties of undefined (reading 'b') [line 1]"),
        ("require('fs')", "Module 'fs' is disallowed [line 1]"),
        ("return 1 +* 2", "Unexpected token '*'"),
    ],
)
def test_a_code_tool_that_throws_is_worded_as_in_n8n(code, message):
    with pytest.raises(InvalidInput) as failure:
        run_code(code, {}, N8N)
    assert (failure.value.code, str(failure.value)) == ("code_failed", message)
