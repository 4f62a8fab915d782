from datetime import UTC, datetime, timedelta

import pytest

from tembory_nodes import ToolPolicy, Turn
from tests.cli.operating import as_json, printed, refusal
from tests.gateway.serving import serving

NOTHING = {"calls": 0, "input": 0, "output": 0, "cached": 0, "cache_writes": 0}


@pytest.fixture
def shop(tembory):
    """In Tokyo, Ana writes just before and just after midnight. Ben writes today."""
    tembory.configure(timezone="Asia/Tokyo")
    ana, ben = tembory.conversation("a", user="ana"), tembory.conversation("b", user="ben")
    midnight = datetime(2020, 3, 1, 15, tzinfo=UTC)
    ana.write(Turn(at=midnight - timedelta(seconds=1), tokens=[{"model": "small", "input": 1, "output": 1}]))
    ana.write(Turn(at=midnight, status="failed", tokens=[{"model": "small", "input": 20, "cached": 5}]))
    ben.write(Turn(tokens=[{"model": "[red]large\n\x1b[2J", "input": 3000}]))
    for _ in range(3):
        ben.guard.run("book", {}, lambda claim: "B-7")
        ben.guard.run("look", {}, lambda claim: "Free", policy=ToolPolicy(kind="read"))
    ana.guard.report(ana.guard.claim("mail", {"to": 1}).claim, error="Refused.")
    ana.guard.report(ana.guard.claim("mail", {"to": 2}).claim, unknown=True)
    ana.guard.claim("mail", {"to": 3})
    ana.guard.claim("refund", {}, policy=ToolPolicy(approval=True))


def test_it_shows_turns_tokens_and_tools_as_json_and_as_text(shop):
    stats = as_json("stats")
    assert (stats["turns"], stats["failed_turns"], stats["conversations"]) == (3, 1, 2)
    assert stats["tokens"] == {"calls": 3, "input": 3021, "output": 1, "cached": 5, "cache_writes": 0}
    assert stats["tools"] == {
        "book": {"ran": 1, "repeats_stopped": 2, "failed": 0, "unknown": 0, "running": 0},
        "mail": {"ran": 0, "repeats_stopped": 0, "failed": 1, "unknown": 1, "running": 1},
    }
    lines = [" ".join(line.split()) for line in printed("stats").splitlines()]
    assert {
        "3 turns (1 failed) in 2 conversations",
        r"[red]large\n\x1b[2J 1 3,000 0 0 0",
        "All models 3 3,021 1 5 0",
        "book 1 2 0 0 0",
    } <= set(lines)


def test_it_is_narrowed_to_a_period_in_the_projects_zone_a_conversation_or_a_user(shop):
    def seen(*options):
        stats = as_json("stats", *options)
        return stats["turns"], stats["tokens"]["input"], list(stats["tools"])

    assert seen("--until", "2020-03-01") == seen("--until", "2020-03-01T15:00Z") == (1, 1, [])
    assert seen("--since", "2020-03-02", "--until", "2020-03-02T00:01") == (1, 20, [])
    assert seen("--until", "9999-12-31") == seen("--until", "9999-12-31T23:59:59Z") == seen()
    assert seen("--days", 2) == (1, 3000, ["book", "mail"])
    assert seen("--conversation", "a") == seen("--user", "ana") == (2, 21, ["mail"])
    assert seen("--conversation", "a", "--user", "ben") == seen("--project", "unused") == (0, 0, [])


def test_it_is_the_same_through_a_gateway(shop, project, database_url, monkeypatch):
    direct = as_json("stats", "--since", "2020-03-02")
    with serving(database_url) as gateway:
        monkeypatch.setenv("TEMBORY_API_KEY", gateway.keys.create(project))
        monkeypatch.setenv("TEMBORY_URL", gateway.url)
        assert as_json("stats", "--since", "2020-03-02") == direct | {"project": None}


def test_an_empty_project_has_zeros_and_a_wrong_option_is_named(project):
    assert as_json("stats")["tokens"] == NOTHING
    assert "No model call was counted." in printed("stats")
    assert "--since is no day or time" in refusal("stats", "--since", "yesterday")
    assert "--until is no day or time" in refusal("stats", "--until", "2020-02-30")
    assert "period is empty" in refusal("stats", "--since", "2020-03-02", "--until", "2020-03-01")
    assert "--days is a period of its own" in refusal("stats", "--days", 1, "--since", "2020-03-02")
    assert "no conversation nobody" in refusal("stats", "--conversation", "nobody")
