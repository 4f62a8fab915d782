from hypothesis import given
from hypothesis import strategies as st

from tembory_nodes.contract.cutting import cut_to_bytes, json_bytes
from tembory_nodes.contract.values import compact
from tests.strategies import json_values


@given(json_values, st.integers(5, 3000))
def test_a_value_fits_and_is_either_whole_or_marked(value, limit):
    cut = cut_to_bytes(value, limit)
    assert json_bytes(cut) <= limit
    assert cut is value if json_bytes(value) <= limit else "…" in compact(cut)


def test_the_small_fields_beside_a_large_one_stay_and_the_room_is_used():
    cut = cut_to_bytes({"page": "é" * 100_000, "ref": "B-7", "ok": True}, 10_000)
    assert (cut["ref"], cut["ok"]) == ("B-7", True)
    assert cut["page"].endswith("more characters cut: too large to store]")
    assert 8500 < json_bytes(cut) <= 10_000


def test_a_long_list_keeps_its_first_rows_whole():
    rows = [{"id": f"ORD-{number}"} for number in range(10_000)]
    *kept, mark = cut_to_bytes(rows, 1000)
    assert len(kept) > 40
    assert kept == rows[: len(kept)]
    assert f"{10_000 - len(kept):,} more items" in mark
