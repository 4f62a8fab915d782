import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.n8n.expressions import Scope, Upstream, check, evaluate, identifier, pieces, resolve

ITEM = {
    "name": "Mira",
    "zero": 0,
    "empty": "",
    "none": None,
    "list": [],
    "price": 45.0,
    "odd key": "}}",
    "ação": "sim",
    "field": "name",
    "order": {"lines": [{"sku": "A-1"}, {"sku": "B-2"}], "paid": False},
    "trap": "={{ $vars.secret }}",
}
SCOPE = Scope(
    [{"json": {"name": "First"}}, {"json": ITEM, "origins": {"Chat": 1}}, {"json": {"name": "Last"}}],
    index=1,
    nodes=Upstream({"Chat": [{"json": {"id": name}} for name in "abc"], "Other": [{"json": {}}]}),
    variables={"secret": "s3cret", "region": "eu"},
    execution_id="run-7",
    now=datetime(2027, 4, 1, 9, 30, tzinfo=UTC),
)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("={{ $json.name }}", "Mira"),
        ("={{$json.order}}", ITEM["order"]),
        ("={{ $json.order.lines[1].sku }}", "B-2"),
        ("={{ $json['order'][\"lines\"].length }}", 2),
        ("={{ $json['odd key'] }}", "}}"),
        ("={{ $json[$json.field] }}", "Mira"),
        ("={{ $json.ação }}", "sim"),
        ("={{ $json['a\\u00e7\\xe3o'] }}", "sim"),
        ("={{\n  $json\n    .name\n}}", "Mira"),
        ("={{ $json.missing }}", None),
        ("={{ $json.order.lines[2] }}", None),
        ("={{ $json.order.lines[-1] }}", None),
        ("={{ $json.missing?.deep.deeper }}", None),
        ("={{ $json.order?.lines?.[0]?.sku }}", "A-1"),
        ("={{ $json.zero || $json.empty || $json.none || 'last' }}", "last"),
        ("={{ $json.list || 'a list is true' }}", []),
        ("={{ $json.zero ?? 5 }}", 0),
        ("={{ $json.none ?? $json.missing ?? true }}", True),
        ("={{ $json.name || $json.missing.never.read }}", "Mira"),
        ("={{ ($json.missing || $json.order).paid }}", False),
        ("={{ $json.missing || '}} {{' }}", "}} {{"),
        ("={{ $input.item.json.name }}", "Mira"),
        ("={{ $input.first().json.name }}-{{ $input.last().json.name }}", "First-Last"),
        ("={{ $input.all().length }}", 3),
        ("={{ $('Chat').item.json.id }}", "b"),
        ("={{ $('Chat').first().json.id }}{{ $(\"Chat\").last().json.id }}", "ac"),
        ("={{ $node['Chat'].json.id }}{{ $node.Chat.json.id }}", "bb"),
        ("={{ $vars.region }}/{{ $execution.id }}", "eu/run-7"),
        ("={{ $now }}", "2027-04-01T09:30:00.000+00:00"),
        (
            "={{ $json.price }} {{ $json.order.paid }} [{{ $json.missing }}] {{ $json.list }}",
            "45 false [] []",
        ),
        ('={"n": {{ $json.zero }}}', '{"n": 0}'),
        ("=plain", "plain"),
        ("==1", "=1"),
        ("{{ $json.name }}", "{{ $json.name }}"),
    ],
)
def test_data_access_follows_javascript(source, expected):
    value = evaluate(source, SCOPE)
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("={{ $env.HOME }}", "`$env`"),
        ("={{ $json.zero + }}", "`$json.zero +` is not valid JavaScript"),
        ("={{ 1) + (2 }}", "Unexpected token ')'"),
        ("={{ {a: {b: 1}} }}", "Put a space between braces"),
        ("={{ $json.name ", "no closing"),
        ("={{ }}", "empty"),
        ("={{ " + "(" * 5000 + "1" + ")" * 5000 + " }}", "Nesting"),
    ],
    ids=lambda value: value[:40],
)
def test_what_can_never_be_evaluated_is_refused_by_name(source, named):
    with pytest.raises(InvalidInput) as refusal:
        check(source)
    assert refusal.value.code == "unsupported_expression"
    assert named in str(refusal.value)


@pytest.mark.parametrize("path", ["__class__", "name.__class__", "keys", "list.append", "constructor"])
def test_python_attributes_are_out_of_reach(path):
    assert evaluate(f"={{{{ $json.{path} }}}}", SCOPE) is None


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("={{ $json.order.customer.name }}", "`$json.order.customer` is missing"),
        ("={{ $json.order.customer.trim() }}", "write `?.`"),
        ("={{ $fromAI('date') }}", "only in a tool"),
        ("={{ __import__('os') }}", "__import__ is not defined"),
        ("={{ $('Chta').item }}", "No node named 'Chta'"),
        ("={{ $('Other').item }}", "descends from no item of 'Other'"),
    ],
)
def test_a_failed_lookup_says_what_is_missing(source, named):
    with pytest.raises(InvalidInput) as failure:
        evaluate(source, SCOPE)
    assert named in str(failure.value)


def test_a_resolved_value_is_never_evaluated_again():
    parameters = {"whole": "={{ $json }}", "nested": [{"text": "=> {{ $json.trap }}"}]}
    assert resolve(parameters, SCOPE) == {"whole": ITEM, "nested": [{"text": "> ={{ $vars.secret }}"}]}


@pytest.mark.parametrize("part", ["missing", "empty", "none", "order", "order.paid", "missing.deep"])
def test_an_identifier_with_a_blank_part_is_blank(part):
    assert identifier(f"=wa:{{{{ $json.{part} }}}}", SCOPE) == ""


def test_an_identifier_is_text():
    assert identifier("={{ $json.zero }}:{{ $json.price }}", SCOPE) == "0:45"


def test_pieces_tell_the_authors_text_from_the_items():
    assert pieces("=Hi {{ $json.name }}!", SCOPE) == [("Hi ", True), ("Mira", False), ("!", True)]


def test_a_long_chain_needs_no_recursion():
    assert evaluate("={{ " + "$json.none || " * 5000 + "$json" + "?.a" * 5000 + " }}", SCOPE) is None


@given(st.text(), st.integers())
def test_any_key_can_be_read_through_a_quoted_string(key, value):
    assert evaluate(f"={{{{ $json[{json.dumps(key)}] }}}}", Scope([{"json": {key: value}}])) == value


@given(
    st.lists(st.sampled_from([*"$.[]()'\"`\\ 0a", "{{", "}}", "?.", "||", "??", "$json", "$input", "item"]))
)
def test_any_text_evaluates_or_is_refused(tokens):
    try:
        value = evaluate("={{" + "".join(tokens) + "}}", SCOPE)
    except InvalidInput as error:
        assert error.code in ("unsupported_expression", "expression_failed")  # noqa: PT017
    else:
        assert "s3cret" not in json.dumps(value)
