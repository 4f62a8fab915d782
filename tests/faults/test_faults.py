"""A short run of the fault suite, and proof that its checker can fail."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from uuid import uuid4

import pytest

from tembory_nodes.store.embedded import EmbeddedServer
from tests.faults.checker import Evidence, check, tally
from tests.faults.journal import Journal
from tests.faults.plan import Plan
from tests.faults.script import SHARED
from tests.faults.supervisor import run
from tests.store.servers import Postgres


@pytest.fixture(scope="module")
def suffer(database_url, embedded_home, tmp_path_factory):
    """Runs a plan on a server of its own, made from the embedded server's programs."""
    folder = tmp_path_factory.mktemp("faults")

    def suffer(plan):
        print(plan)
        journal = Journal(folder / uuid4().hex)
        url, counts = run(plan, postgres, journal)
        return counts, Evidence.gather(plan, url, journal)

    with Postgres(EmbeddedServer(embedded_home).programs / "bin") as postgres:
        yield suffer


@pytest.fixture(scope="module")
def short_run(suffer):
    faults = {"kills": 12, "pauses": 3, "cancellations": 6, "crashes": 2, "freezes": 1, "erasures": 6}
    return suffer(Plan(seed=1, turns=120, cut_rate=0.03, **faults))


def failures(evidence):
    return {name: found for name, found in check(evidence).items() if found}


def test_no_turn_is_lost_or_doubled_and_no_side_effect_repeats_under_faults(short_run):
    counts, evidence = short_run
    assert failures(evidence) == {}
    assert (counts["crashes"], counts["freezes"], counts["erasures"]) == (2, 1, 6)
    assert 0 < counts["  of a user"] < 6
    assert 0 < counts["  during a turn"] < 6
    assert min(counts["pauses"], counts["cancellations"]) >= 2
    assert counts["kills"] >= 10
    assert counts["connections cut after a commit"] > 0
    assert tally(evidence)["completed turns"] + tally(evidence)["turns cut off by an erasure"] == 120
    assert tally(evidence)["tools interrupted"] > 0


FLAWED = {
    "guard": Plan(seed=2, turns=40, kills=4, entries=["turn"], guard=False),
    "write key": Plan(seed=3, turns=40, kills=2, entries=["turn"], write_key=False),
    "cache": Plan(seed=5, turns=50, erasures=8, workers=1, entries=["turn"], fresh_contexts=False),
    "erasure": Plan(seed=1, turns=12, erasures=5, workers=2, entries=["proxy"], erasure_fences=False),
}


@pytest.fixture(scope="module")
def failures_of(suffer):
    """The flawed runs mostly wait, so they run side by side."""
    with ThreadPoolExecutor(len(FLAWED)) as pool:
        runs = {name: pool.submit(suffer, plan) for name, plan in FLAWED.items()}
    return lambda name: failures(runs[name].result()[1]).keys()


def test_without_the_guard_the_checker_fails(failures_of):
    assert "repeated side effects" in failures_of("guard")


def test_without_the_write_key_the_checker_fails(failures_of):
    assert "doubled turns" in failures_of("write key")


def test_with_a_cache_that_is_never_checked_the_checker_fails(failures_of):
    assert failures_of("cache") == {"stale contexts", "erased text in contexts"}


def test_without_the_fences_of_an_erasure_the_checker_fails(failures_of):
    assert failures_of("erasure") >= {"erased text in the store", "acts after an erasure"}


def test_without_fencing_the_checker_fails(suffer):
    plan = Plan(seed=4, turns=200, pauses=12, workers=10, entries=["turn"], fencing=False)
    assert {"overlapping turns", "acts after a takeover"} & failures(suffer(plan)[1]).keys()


def _lose_a_turn(evidence):
    evidence.turns("completed")[0][1]["turn"] = None


def _lose_a_tool_call(evidence):
    turns = (each["turn"] for _, each in evidence.turns("completed"))
    next(turn["tools"] for turn in turns if turn["tools"] and turn["metadata"]).pop()


def _read_stale_contexts(evidence):
    for _, archived in evidence.turns():
        archived["turn"]["metadata"]["saw_revision"] = 0


def _act_in_a_lost_turn(evidence):
    first = next(entry for entry in evidence.events("opened") if entry["conversation"] in SHARED)
    evidence.journal += [
        first | {"event": "asking"},
        evidence.events("began")[0] | {"delivery": first["delivery"]},
    ]


def _skip_an_effect(evidence):
    evidence.journal.remove(evidence.events("effect")[0])


def _rerun_without_settling(evidence):
    evidence.journal[:] = [entry for entry in evidence.journal if entry["event"] != "settled"]


def _misrecord_an_action(evidence):
    evidence.actions()[evidence.events("effect")[0]["action"]]["status"] = "failed"


def _erased_id(evidence):
    return evidence.events("erased")[0]["erasure"]


def _act_in_an_erased_turn(evidence):
    late = {"delivery": "late", "message": _erased_id(evidence)}
    evidence.journal += [evidence.events(name)[0] | late for name in ("asking", "began")]


def _keep_erased_text(evidence):
    evidence.held["drafts"].append(_erased_id(evidence))


def _write_erased_text_back_until_the_next_erasure(evidence):
    evidence.events("erasing")[-1]["archives"].append({"input": _erased_id(evidence)})


def _raise_a_conflict(evidence):
    evidence.journal.append({"event": "error", "code": "key_reused", "text": "The key was written before."})


@pytest.mark.parametrize(
    ("damage", "violation"),
    [
        (_lose_a_turn, "lost turns"),
        (_lose_a_tool_call, "half turns"),
        (_read_stale_contexts, "overlapping turns"),
        (_act_in_a_lost_turn, "acts after a takeover"),
        (_act_in_an_erased_turn, "acts after an erasure"),
        (_keep_erased_text, "erased text in the store"),
        (_write_erased_text_back_until_the_next_erasure, "erased text in the store"),
        (_skip_an_effect, "missing side effects"),
        (_rerun_without_settling, "interrupted but not unknown"),
        (_misrecord_an_action, "wrong ledger entries"),
        (_raise_a_conflict, "unexpected errors"),
    ],
)
def test_each_check_notices_its_violation(short_run, damage, violation):
    damage(evidence := deepcopy(short_run[1]))
    assert violation in failures(evidence)
