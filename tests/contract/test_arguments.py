"""Two spellings of one call become the same, and two calls never do."""

import itertools
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import uuid4

import pytest
from hypothesis import given
from pydantic import BaseModel, Field, SecretStr, field_validator, model_validator

from tembory_nodes.contract.arguments import by_schema, by_value
from tembory_nodes.contract.values import compact
from tests import strategies

numbers = itertools.count()


@dataclass
class Parcel:
    kilos: float = 1
    label: int = field(default_factory=numbers.__next__)


class Line(BaseModel):
    sku: str
    count: int = 1
    line_id: str = Field(default_factory=lambda: f"L-{next(numbers)}")

    @model_validator(mode="before")
    @classmethod
    def accept_the_old_name(cls, given):
        return given | {"line_id": given["line"]} if "line" in given else given


class Order(BaseModel):
    lines: list[Line] = []
    parcel: Parcel = Field(default_factory=Parcel)
    tags: set[str] = Field(default_factory=set)
    channels: list[str] = Field(default_factory=lambda: ["mail"])
    total: Decimal = Decimal(0)
    day: date | None = None
    at: datetime | None = None
    pin: SecretStr | None = None
    note: str = Field("", exclude=True)
    started: datetime = datetime.now(UTC)

    @field_validator("at", mode="before")
    @classmethod
    def read_now(cls, given):
        return datetime.now(UTC) if given == "now" else given


def received(sent):
    return by_value(Order.model_validate(sent), sent)


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ({}, {"tags": [], "channels": ["mail"], "day": None, "parcel": {"kilos": 1}}, True),
        ({"lines": [{"sku": "K"}]}, {"lines": [{"sku": "K", "count": "1"}]}, True),
        ({"tags": list("abcdefgh")}, {"tags": list("hgfedcbaa")}, True),
        ({"total": 10}, {"total": "10.00"}, True),
        ({"at": "2027-05-12T09:00Z"}, {"at": "2027-05-12 09:00:00+00:00"}, True),
        ({"at": "now"}, {"at": "now"}, True),
        ({"total": 10}, {"total": 100}, False),
        ({"pin": "1234"}, {"pin": "4321"}, False),
        ({"note": "a"}, {"note": "b"}, False),
        ({"lines": [{"sku": "K", "line": "a"}]}, {"lines": [{"sku": "K", "line": "b"}]}, False),
        ({"parcel": {"label": 1}}, {"parcel": {"label": 2}}, False),
    ],
)
def test_by_the_tools_own_types(first, second, same):
    assert (received(first) == received(second)) == same


def test_a_default_that_the_next_process_makes_anew_is_left_out():
    assert "started" not in received({})
    assert by_schema({}, {"properties": {"key": {"default": str(uuid4())}, "n": {"default": 1}}}) == {"n": 1}


def test_by_a_json_schema():
    schema = Order.model_json_schema()
    schema["properties"] |= {"rush": {"type": "boolean"}, "zip": {"type": ["string", "integer"]}}
    sent = {"lines": '[{"sku": 7, "count": "2"}, {"sku": "007"}]', "rush": "true", "zip": "007", "other": "1"}
    lines = [{"sku": "7", "count": 2}, {"sku": "007", "count": 1}]
    assert by_schema(sent, schema).items() >= (sent | {"lines": lines, "rush": True, "day": None}).items()


def test_a_schema_that_holds_itself_comes_to_an_end():
    schema = {"properties": {name: {"$ref": "#", "default": {}} for name in "abcdefgh"}}
    assert by_schema({}, schema) == {name: {} for name in "abcdefgh"}
    assert by_schema({"a": 1}, {"$ref": "#"}) == {"a": 1}


@given(strategies.json_objects, strategies.json_objects)
def test_no_schema_and_no_arguments_make_it_raise_or_lose_a_name(sent, schema):
    for tried in (schema, {"properties": dict.fromkeys(sent, schema)}, Order.model_json_schema()):
        once = by_schema(sent, tried)
        assert once.keys() >= sent.keys()
        assert compact(by_schema(once, tried)) == compact(once)
