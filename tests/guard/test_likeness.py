"""Which calls count as probable repeats. The pairs are model-labelled."""

import json
from datetime import date
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tembory_nodes.store.likeness import is_probable_repeat, values_hash
from tests import strategies

PAIRS = json.loads((Path(__file__).parents[2] / "fixtures" / "reworded_calls.json").read_bytes())


def test_nine_in_ten_repeats_are_held_and_at_most_one_in_twenty_others():
    held = {True: [], False: []}
    for pair in PAIRS:
        held[pair["same"]].append(is_probable_repeat(pair["first"], pair["second"]))

    assert sum(held[True]) >= 0.9 * len(held[True]) > 0
    assert sum(held[False]) <= 0.05 * len(held[False])


@pytest.mark.parametrize(
    "spellings",
    [
        [1250, 1250.0, "1250", "1,250.00", "1.250,00", "1,250", "€1250", "1'250 EUR"],
        [0.5, "0.50", "0,5"],
        ["9:00-10:00", "09:00 – 10:00", "9am-10am"],
        ["4-7 June 2027", "4 June - 7 June", "2027-06-04 – 2027-06-07"],
        [36000, "$36k", "36 000 $"],
        ["R$ 187,50", 187.5, "187.50 BRL"],
        ["1Z 884 A20 0391", "1Z884A200391"],
        ["Jörg Maibach", "Herr Joerg Maibach"],
        ["45-minute", "45 minutes", "45min"],
        [
            "2027-05-13",
            "2027/5/13",
            "13.05.2027",
            "5/13/27",
            "May 13th, 2027",
            "13 de maio de 2027",
            "13 May",
        ],
        ["14:00", "14:00:00", "2pm", "2:00 P.M.", "14h", "14 Uhr", "１４:００"],
        ["2027-05-13T14:00:00.000", "2027-05-13 14:00", "13 May 2027 at 2 pm", "2027-05-13T14:00Z"],
        ["2027-05-13T14:00+02:00", "2027-05-13T12:00:00Z"],
        ["+1 202 555 0143", "+12025550143", "001 202 555 0143"],
        ["+1 (202) 555-0143", "202-555-0143"],
        ["BK-1003", "bk1003", "BK 1003", "#BK-1003"],
        ["DE89 3704 0044 0532 0130 00", "DE89370400440532013000"],
        ["https://www.example.com/a/", "http://example.com/a"],
        ["Ana Lima", "ana  lima", "Lima, Ana", "Aná Lima"],
        [True, "true", "Yes"],
    ],
)
def test_a_value_is_the_same_in_any_spelling(spellings):
    for one in spellings:
        assert [other for other in spellings if not is_probable_repeat({"x": one}, {"x": other})] == []


@pytest.mark.parametrize(
    "values",
    [
        [12, -12, 1.2, 120, 1200, "12A", "1-2", True, 1, False, None],
        ["2 kg", "2 lb", "2 days", "2 hours", "€2", "$2", "2%"],
        ["2027-05-06", "2027-06-05", "2028-05-06"],
        ["5/6/2027", "6/5/2027"],
        ["7:30", "7:30 pm", "7:30:15"],
        ["14:00:00+02:00", "14:00:00-02:00"],
        ["+1 202 555 0143", "+1 302 555 0143", "+7 202 555 0143"],
        ["A-1-23", "A-12-3", "A-123"],
        [".5", "5", "5%", "5-", "(5)", "005", "-5"],
        [1.25, "1,250"],
        ["52.5,-13.4", "52.5,13.4"],
        ["aB3xK", "Ab3Xk", "https://example.com/aB", "https://example.com/Ab", "-r", "-R"],
        ["* 5 * * *", "5 * * * *", "../data", "./data", "/tmp/*", "/tmp/"],
        ["Mr Lee", "Mrs Lee"],
        ["/srv/a/b", "/srv/ab"],
        ["Maria", "Mario", "👍", "👎"],
        [["Ana", 2, 5], ["Ana", 5, 2], ["Ana", 2]],
    ],
)
def test_different_values_are_never_the_same(values):
    for place, one in enumerate(values):
        assert [other for other in values[:place] if is_probable_repeat({"x": one}, {"x": other})] == []


@pytest.mark.parametrize(
    "values",
    [
        ("two hundred euros", "two thousand euros"),
        ("5 million", "5 billion"),
        ("50 CHF", "50 SEK"),
        ("5 mg", "5 ml"),
        ("9:30 EST", "9:30 PST"),
        ("half past nine", "quarter past nine"),
        ("XKQZ", "XKQP"),
        ("dQwXcQ", "DqwxCq"),
        ("12 oak street", "12 elm street"),
        ("the score (2-1)", "the score (1-2)"),
    ],
)
def test_values_in_words_tell_reworded_texts_apart(values):
    first = {"text": f"We have noted {values[0]} for your file"}
    reworded = [{"text": f"Noted in your file: {value}"} for value in values]
    assert [is_probable_repeat(first, each) for each in reworded] == [True, False]


def test_a_version_is_no_number():
    assert not is_probable_repeat({"version": "1.10"}, {"version": "1.1"})


def test_shared_categories_do_not_make_two_tickets_one():
    ticket = {"customer": 7, "priority": "high", "type": "incident", "channel": "chat", "team": "first line"}
    assert not is_probable_repeat(
        ticket | {"title": "The app crashes on photo upload"}, ticket | {"title": "Dark mode for the app"}
    )


hard_values = st.one_of(
    st.lists(st.integers(0, 10**12), min_size=2, max_size=2, unique=True),
    st.lists(st.dates(date(2000, 1, 1), date(2099, 1, 1)).map(str), min_size=2, max_size=2, unique=True),
    st.lists(st.times().map(lambda time: f"{time:%H:%M}"), min_size=2, max_size=2, unique=True),
    st.lists(st.from_regex(r"[A-Z]{1,3}-[0-9]{2,6}", fullmatch=True), min_size=2, max_size=2, unique=True),
    st.lists(st.from_regex(r"[a-z]{1,8}@example\.com", fullmatch=True), min_size=2, max_size=2, unique=True),
)


@given(hard_values, st.sampled_from(["to", "body", "reason", "anything"]))
def test_one_other_hard_value_makes_another_call_wherever_it_stands(values, field):
    def call(value, wording):
        return {"user": "U-9", field: value if field == "to" else wording.format(value)}

    first, second = "The parcel for ({}) is waiting at the depot", "Waiting at the depot: parcel ({})"
    assert is_probable_repeat(call(values[0], first), call(values[0], second))
    assert values_hash("t", call(values[0], first)) == values_hash("t", call(values[0], second))
    assert not is_probable_repeat(call(values[0], first), call(values[1], first))
    assert not is_probable_repeat(call(values[0], first), call(values[1], second))


odd_texts = st.text("0123456789 .,:/-+()#@'$apmtzh", max_size=24) | st.text(max_size=40)


@given(strategies.json_objects, strategies.json_objects, odd_texts, odd_texts)
def test_any_two_calls_compare_the_same_both_ways(first, second, text, other):
    for one, two in ((first, second), ({"body": text}, {"body": other}), ({"id": text}, {"id": other})):
        assert values_hash("t", one)
        assert is_probable_repeat(one, two) == is_probable_repeat(two, one)
        assert is_probable_repeat(one, one)
