from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tembory_nodes.contract.schema_rules import flaw_of, validator_of
from tests.support import refused

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
LETTERS = {"patternProperties": {r"^\p{Lu}": {"type": "integer"}}, "additionalProperties": False}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"pattern": r"^\p{L}+$"}, "Zoë", "R2"),
        ({"pattern": r"^(?<year>\d{4})\u{1F389}$"}, "2026🎉", "2026"),
        (LETTERS, {"Ä": 1}, {"ä": 1}),
        (LETTERS, {}, {"Ä": "1"}),
        ({"multipleOf": 0.01}, 19.99, 19.995),
        ({"multipleOf": 0.01}, 1e22, float("inf")),
        ({"$schema": DRAFT_7, "items": {"$ref": "#"}, "multipleOf": 0.1}, [0.3], [0.35]),
    ],
)
def test_patterns_and_multiples_mean_what_the_standard_says(schema, good, bad):
    assert flaw_of(schema) is None
    assert (validator_of(schema).is_valid(good), validator_of(schema).is_valid(bad)) == (True, False)


@given(st.integers(-(10**12), 10**12))
def test_every_amount_in_cents_is_a_multiple_of_a_cent(cents):
    assert validator_of({"multipleOf": 0.01}).is_valid(float(Decimal(cents) / 100))


def test_a_broken_pattern_is_a_flaw_of_the_schema():
    assert "$.properties.code.pattern" in flaw_of({"properties": {"code": {"pattern": "(["}}})


def test_a_pattern_that_takes_too_long_is_refused(monkeypatch):
    monkeypatch.setattr("tembory_nodes.contract.schema_rules._PATTERN_SECONDS", 0.01)
    error = refused("limit_exceeded", validator_of({"pattern": "^(a|aa)+$"}).is_valid, "a" * 80 + "!")
    assert "Simplify" in str(error)
