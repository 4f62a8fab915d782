import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tembory_nodes import TemboryError, parse_reply

# Model-labelled. A missing key means that either answer will do.
CASES = json.loads((Path(__file__).parents[2] / "fixtures/model_replies.json").read_text(encoding="utf-8"))
SHARDS = [
    *"{}[]<>/\"'\\:,\n `~a1",
    "```",
    "```json\n",
    "<a>",
    "</a>",
    '{"a":',
    "<think>",
    "<!--",
    "\ud800",
    "\0",
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.lists(st.sampled_from(SHARDS)).map("".join),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)
OBJECTS = st.dictionaries(st.text(), VALUES, min_size=1, max_size=4)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_labelled_replies_parse_as_labelled(case):
    parsed = parse_reply(case["text"])
    for kind in case.keys() & {"json", "xml", "code"}:
        assert getattr(parsed, kind) == case[kind]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('<think>Maybe {"slot":"08:00"}</think>{"slot":"10:00"}', [{"slot": "10:00"}]),
        ('<think>Still going {"slot":"08:00"}', []),
        ('Maybe {"n": 1}\n</think>\n{"n": 2}', [{"n": 2}]),
        ('{"note": "<think>x</think>"}', [{"note": "<think>x</think>"}]),
        ('{"lines":[{"qty":1},{"qty":2}', []),
        ('[{"qty":1},{"qty":2}', []),
        ('{name: {"a": 1}}', []),
        ("{'name': {\"a\": 1}}", []),
        ('{\n // why\n "a": {"b": 1}}', []),
        ('{"text": "two\n\nlines here", "meta": {"a": 1}}', []),
        ('{"n": 1e999}', []),
        ('Sad :-{ but {"a": 1}', [{"a": 1}]),
        ('In [0, 1) we get {"a": 1}', [{"a": 1}]),
        ('Open it with "{" as in {"a": 1}', [{"a": 1}]),
        ('Draft: {"a": 1\n\nFixed: {"a": 2}', [{"a": 2}]),
        ('Rows: [[1, 2], {"a": 1}].', [[[1, 2], {"a": 1}]]),
        ('See ["{"] and [the link](x).', []),
        ('{"a": 1}\n{"a": 2}', [{"a": 1}, {"a": 2}]),
        ("\ufeff[]", [[]]),
        ("```js\nfunction f() {}\n```\n```js\n[1, 2]\n```", [[1, 2]]),
        ('```json {"a": 1}```', [{"a": 1}]),
        ('> ```json\n> {\n>   "a": 1\n> }\n> ```', [{"a": 1}]),
        ('<result>{"a": 1}</result>', [{"a": 1}]),
    ],
)
def test_only_whole_valid_json_is_found(text, expected):
    assert parse_reply(text).json == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<invoice><total>12</total><li", []),
        ("Here: <invoice>\n <total>12</total>", []),
        ("<a><b>1</b><c></a> then <d/>", ["<d/>"]),
        ("Put <name> in a List<String>, like <n>x</n>", ["<n>x</n>"]),
        ('<?xml version="1.0"?>\n<a x="1>2"><![CDATA[</a>]]></a>', ['<a x="1>2"><![CDATA[</a>]]></a>']),
        ('<!DOCTYPE a [<!ENTITY e "x">]><a>&e;</a>', []),
        ('{"html": "<b>paid</b>", "cut', []),
        ('  ```json\n  {\n  "html": "<b>paid</b>"}\n  ```\n<i/>', ["<i/>"]),
        ("```xml\n<open>\n```\n<a/>", ["<a/>"]),
    ],
)
def test_only_whole_well_formed_xml_is_found(text, expected):
    assert parse_reply(text).xml == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1. Run:\n   ```sh\n   ls\n     -l\n   ```", ["ls\n  -l"]),
        ("Here it is: ```sql\nSELECT 1;\n```\nDone.", ["SELECT 1;"]),
        ("```sql\nSELECT 1;```", ["SELECT 1;"]),
        ("```\n```", [""]),
        ("```python\nprint(", []),
        ("Use ``` to open a block.", []),
    ],
)
def test_only_closed_fences_are_code(text, expected):
    assert parse_reply(text).code == expected


@given(st.lists(st.sampled_from(SHARDS), max_size=60).map("".join))
def test_any_text_gives_only_valid_values(text):
    parsed = parse_reply(text)
    json.dumps(parsed.json, allow_nan=False)
    assert all(ElementTree.fromstring(fragment).tag for fragment in parsed.xml if ":" not in fragment)


@given(OBJECTS, st.sampled_from(["{}", "Sure: {} Done.", "```json\n{}\n```"]), st.sampled_from([None, 2]))
def test_any_object_comes_back_alone(value, around, indent):
    parsed = parse_reply(around.replace("{}", json.dumps(value, indent=indent)))
    assert (parsed.json, parsed.xml) == ([value], [])


@given(OBJECTS, st.data())
def test_no_part_of_a_cut_off_object_is_passed_on(value, data):
    text = json.dumps({"data": value})
    assert parse_reply(text[: data.draw(st.integers(0, len(text) - 1))]).json == []


@pytest.mark.parametrize("unit", ["{", "[", '{"a":', "<", "<a>", "`", '{"', "<!--", "<think>"])
def test_a_flood_of_openers_yields_nothing(unit):
    parsed = parse_reply(unit * 100_000 + "/>")
    assert parsed.json == parsed.xml == parsed.code == []


def test_a_flood_of_quoted_fences_yields_nothing():
    parsed = parse_reply("> ```json\na\n" * 100_000)
    assert parsed.json == parsed.xml == parsed.code == []


def test_nesting_past_the_limit_yields_nothing():
    assert parse_reply("[" * 5000 + "]" * 5000).json == []


def test_a_reply_that_is_no_text_is_refused():
    with pytest.raises(TemboryError, match="not a NoneType"):
        parse_reply(None)
