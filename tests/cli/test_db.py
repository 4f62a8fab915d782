import re
import shlex
from datetime import UTC, datetime, timedelta

import pytest

from tembory_nodes import Tembory, ToolPolicy, Turn
from tembory_nodes.testing import Reply, ScriptedModel
from tests.cli.operating import as_json, attempt, findings, printed, refusal, typing_at_a_terminal
from tests.support import small_talk, sql, tables_holding


@pytest.fixture
def url(project, empty_database_url, monkeypatch):
    """A database of its own, since status and maintenance cover every project."""
    monkeypatch.setenv("TEMBORY_URL", empty_database_url)
    return empty_database_url


def follow(finding):
    """Runs the last command that the remedy names."""
    return printed(*shlex.split(re.findall("`tembory (.*?)`", finding["remedy"])[-1]))


def test_status_changes_nothing_and_migrate_mends_the_schema(url, monkeypatch):
    assert findings()["schema"]["level"] == "warning"
    monkeypatch.setenv("TEMBORY_AUTO_MIGRATE", "false")
    assert (missing := findings()["schema"])["level"] == "problem"
    assert "tembory db migrate" in refusal("conversations", "list")
    done = attempt("db", "status")
    assert re.search(r"problem +schema +The schema is missing.*\n +Run `tembory db migrate`", done.output)
    assert follow(missing).startswith("Applied")
    assert (findings(), as_json("db", "migrate")["applied"]) == ({}, 0)

    sql(url, "DROP TABLE tembory.records CASCADE")
    assert "restore it from a backup" in findings()["schema"]["remedy"]
    sql(url, "INSERT INTO tembory.migrations (version) VALUES (999)")
    assert findings()["schema"]["remedy"] == "Upgrade tembory-nodes."


def test_status_names_what_waits_for_a_person(url, project):
    chat = Tembory().conversation("-100 Ana's chat")
    chat.guard.run("refund", {}, lambda claim: None, policy=ToolPolicy(approval=True))
    with pytest.raises(ZeroDivisionError):
        chat.guard.run("book", {}, lambda claim: 1 / 0)
    small_talk(chat, 9, reading=False)
    with ScriptedModel(lambda request: Reply(status=401)) as model:
        chat.read(summary_model=model.preset())
    found = findings()
    assert {check: finding["level"] for check, finding in found.items()} == dict.fromkeys(
        ["actions", "approvals", "consolidation"], "warning"
    )
    assert project in printed("db", "status", "--project", "another")
    follow(found["consolidation"])
    printed("actions", "deny", Tembory().actions("needs_approval")[0].id)
    printed("actions", "settle", Tembory().actions("unknown")[0].id, "--failed")
    assert findings() == {}


def test_maintenance_deletes_what_expired_in_idle_conversations(url):
    chat = Tembory().conversation("idle")
    chat.write(Turn(input="Zorbaz", at=datetime.now(UTC) - timedelta(days=40)))
    chat.write(Turn(input="Quillon"))
    printed("db", "configure", "--retention", "30d", "--yes")
    assert "turns" in tables_holding(url, "Zorbaz")
    assert follow(findings()["maintenance"]) == "Deleted what had expired in 1 conversation.\n"
    assert (findings(), tables_holding(url, "Zorbaz"), as_json("db", "maintain")) == ({}, [], {"swept": 0})
    assert [turn.input for turn in chat.turns()] == ["Quillon"]


def test_the_help_of_maintain_says_that_few_need_to_schedule_it():
    assert "do this in the background" in " ".join(printed("db", "maintain", "--help").split())


def test_only_a_shorter_retention_asks(tembory):
    assert "Pass --yes" in refusal("db", "configure", "--retention", "90d", "--budget", 9000)
    assert (tembory.configure().retention_seconds, tembory.configure().budget_chars) == (None, 20_000)
    with typing_at_a_terminal("yes"):
        assert "Retention  36 hours" in printed("db", "configure", "--retention", "1.5 Days")
    assert as_json("db", "configure", "--retention", "90d")["retention_seconds"] == 90 * 86_400
    assert as_json("db", "configure", "--retention", "off", "--budget", 9000)["retention_seconds"] is None
    assert tembory.configure().budget_chars == 9000


@pytest.mark.parametrize("retention", ["90", "3m", "0d", "1,5d", "1.000d", ""])
def test_a_retention_that_could_be_misread_is_refused(tembory, retention):
    assert "Write it as 90d" in refusal("db", "configure", "--retention", retention, "--yes")
    assert tembory.configure().retention_seconds is None


def test_url_leaves_out_the_password(database_url, monkeypatch):
    monkeypatch.setenv("TEMBORY_URL", f"{database_url}&password=s3cret")
    done = attempt("db", "url")
    assert "s3cret" not in done.output + done.error
    assert sql(done.output.strip(), "SELECT 1") == [(1,)]


def test_url_finds_the_embedded_server_and_status_and_stop_start_none(
    database_url, embedded_home, monkeypatch, tmp_path
):
    monkeypatch.setenv("TEMBORY_HOME", str(embedded_home))
    assert as_json("db", "url") == {"url": database_url, "embedded": True}
    monkeypatch.setenv("TEMBORY_HOME", str(tmp_path))
    assert "not installed yet" in findings()["connection"]["message"]
    assert as_json("db", "stop") == {"stopped": False}
    assert list(tmp_path.iterdir()) == []
