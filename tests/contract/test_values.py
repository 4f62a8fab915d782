from datetime import date

import pytest

from tembory_nodes.contract.values import at_path, json_or, strict_json

DATA = {"lines": [{"sku": "A"}, {"sku": None}, {}], "a.b": 1, "a": {"b": 2, "c.d": 3, "0": 4}}


@pytest.mark.parametrize(
    ("path", "found"),
    [
        ((), DATA),
        (("lines", 0, "sku"), "A"),
        (("lines", -3, "sku"), "A"),
        (("lines.0.sku",), "A"),
        (("lines.1", "sku"), None),
        (("a.b",), 1),
        (("a", "b"), 2),
        (("a.c.d",), 3),
        (("a.0",), 4),
        (("a", 0), "missing"),
        (("lines", 3), "missing"),
        (("lines.-1",), "missing"),
        (("lines.sku",), "missing"),
        (("lines.0.sku.0",), "missing"),
    ],
)
def test_a_path_leads_to_its_value_or_to_the_default(path, found):
    assert at_path(DATA, *path, default="missing") == found


def test_with_each_a_list_gives_one_value_per_element():
    assert at_path(DATA, "lines.sku", default="missing", each=True) == ["A", None, "missing"]
    assert at_path(DATA, "lines.0", each=True) == [None, None, None]


def test_text_that_is_no_json_gives_the_default():
    assert json_or("none", b'{"a": [1]}') == {"a": [1]}
    assert [json_or("none", text) for text in ("{", b"\xff", "[" * 100_000)] == ["none"] * 3


def test_strict_json_replaces_only_what_json_in_utf8_cannot_carry():
    assert strict_json({"é": [1.5, None]}) == '{"é":[1.5,null]}'.encode()
    odd = {"a\ud800": (float("nan"), date(2026, 1, 2))}
    assert strict_json(odd, default=str) == '{"a\ufffd":["NaN","2026-01-02"]}'.encode()
