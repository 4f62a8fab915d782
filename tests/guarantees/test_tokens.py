"""At every entry, the figures equal what the model reported and what the tools did."""

import pytest

from tembory_nodes.testing import Reply
from tests.cli.operating import as_json
from tests.guarantees.desk import BOOK
from tests.guarantees.drivers import QUICK
from tests.guarantees.test_every_entry import PAUSING


class Bill:
    """Gives each reply other counts, and adds them up."""

    def __init__(self):
        self.total = {"calls": 0, "input": 0, "output": 0, "cached": 0, "cache_writes": 0}

    def of(self, text="", *calls):
        def reply():
            step = 2 ** self.total["calls"]
            used = {"input": 100 * step, "output": 7 * step, "cached": 30 * step}
            self.total |= {name: self.total[name] + count for name, count in (used | {"calls": 1}).items()}
            return Reply(text, calls, **{f"{name}_tokens": count for name, count in used.items()})

        return reply


def test_the_figures_equal_the_models_usage_and_the_side_effects(entry, model, desk, chat):
    bill = Bill()
    model.plans["Book it"] = [bill.of("", BOOK), Reply(status=400)]
    model.plans["Again"] = [bill.of("", BOOK), bill.of("It was booked before.")]
    with pytest.raises(Exception, match="400"):
        entry.answer("Book it", "m1")
    model.plans["Book it"][1] = bill.of("Booked.")
    entry.answer("Book it", "m1")
    entry.answer("Book it", "m1")
    before = dict(bill.total)
    entry.answer("Again", "m2")

    stats = as_json("stats")
    assert [stats["tokens"]] == [bill.total] == list(stats["models"].values())
    assert (stats["turns"] - stats["failed_turns"], desk.effects) == (2, ["book"])
    assert stats["tools"] == {
        "book": {"ran": 1, "repeats_stopped": 1, "failed": 0, "unknown": 0, "running": 0}
    }
    [last] = list(chat.turns())[-1].tokens
    assert {name: getattr(last, name) + count for name, count in before.items()} == bill.total
    assert [last.model] == list(stats["models"]) != ["unknown"]


@pytest.mark.parametrize("entry", ["HttpApi"], indirect=True)
def test_the_http_api_takes_the_tokens_with_the_answer(entry, model, chat):
    model.plans["Book it"] = [(bill := Bill()).of("", BOOK), bill.of("Booked.")]
    assert entry.answer("Book it", "m1") == entry.answer("Book it", "m1")
    assert as_json("stats")["tokens"] == bill.total


@pytest.mark.parametrize("entry", [name for name in PAUSING if name in QUICK], indirect=True)
def test_a_paused_runs_tokens_count_at_once_and_only_once(entry, model, chat):
    bill = Bill()
    model.plans["Book it"] = [bill.of("", BOOK), bill.of("Booked.")]
    resume = entry.pause_before_booking("Book it")
    assert as_json("stats")["tokens"] == bill.total

    assert resume() == "Booked."
    assert as_json("stats")["tokens"] == bill.total
    assert [[(used.calls, used.input) for used in turn.tokens] for turn in chat.turns()] == [[(2, 300)]]
