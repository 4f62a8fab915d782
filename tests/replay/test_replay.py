import json
import tomllib

import pytest

from tembory_nodes.testing import Reply, ScriptedModel
from tests.replay.recordings import (
    BOOKING,
    N8N,
    SCENARIOS,
    booking,
    execution,
    later,
    load,
    read,
    replaced,
    runs,
    save,
)
from tests.support import sql


def repeats(report):
    return [
        (turn["execution"], call["name"])
        for turn in report["turns"]
        for call in turn["tools"]
        if call["repeat"]
    ]


def policy_file(folder, text):
    (folder / "policy.toml").write_text(text)
    return folder / "policy.toml"


def test_turn_five_repeats_the_booking_that_its_context_holds(replay):
    report = replay(BOOKING)
    assert repeats(report) == [("113", "Book_Appointment")]
    third, fifth = report["turns"][2], report["turns"][4]
    assert "BK-1003" not in third["context"]
    assert fifth["context"].count("BK-1003") == 1
    assert "BK-1004" not in fifth["context"]
    repeat = fifth["tools"][0]["repeats"]
    assert (repeat["turn"], repeat["in_context"], repeat["shown_by_n8n"]) == (3, True, False)


def test_the_report_has_the_documented_keys(replay):
    report = replay(BOOKING / "turn-2.json", N8N / "README.md")
    assert list(report) == ["turns", "skipped"]
    [turn], [skipped] = report["turns"], report["skipped"]
    assert list(turn)[:9] == [
        "execution",
        "agent",
        "run",
        "item",
        "conversation",
        "input",
        "output",
        "tools",
        "context",
    ]
    assert list(turn["tools"][0])[:7] == ["id", "name", "round", "arguments", "result", "error", "repeat"]
    assert list(skipped) == ["path", "reason"]


def test_every_fixture_replays_and_each_conversation_starts_empty(replay):
    turns = replay(*SCENARIOS)["turns"]
    assert len(turns) == sum(len(load(folder / "expected.json")) for folder in SCENARIOS)
    assert not any(turn["flags"] for turn in turns)
    for turn in turns:
        assert (turn["context"] == "") == (turn["number"] == 1 or turn["conversation"] is None)


def test_a_dry_run_leaves_nothing_behind(replay, tembory):
    assert replay(BOOKING) == replay(BOOKING)
    assert list(tembory.conversation("sess-h").turns()) == []


@pytest.mark.parametrize(("hours", "expected"), [(23, [("2", "Book_Appointment")]), (25, [])])
def test_the_window_runs_on_recorded_time(hours, expected, replay, tmp_path):
    first = later(booking(3), "1", days=-400)
    assert repeats(replay(save(tmp_path, later(booking(5), "2", days=-400, hours=hours), first))) == expected


def test_a_read_never_repeats_and_a_failed_call_may_be_retried(replay, tmp_path):
    failing = execution("failing-tools")
    assert not repeats(
        replay(
            save(tmp_path, booking(2), later(booking(2), "2", hours=1), failing, later(failing, "3", hours=1))
        )
    )


def test_an_error_that_a_code_tool_returns_as_text_is_no_success(replay, tmp_path):
    refused = replaced(execution("argument-named-id"), "cancelled BK-1001 (refund)", "Error: try later")
    assert not repeats(replay(save(tmp_path, refused, later(refused, "2", hours=1))))


def test_a_repeat_that_failed_is_a_repeat_and_the_first_success_stands(replay, tmp_path):
    refused = booking(5)
    runs(refused, "Book Appointment")[0].update(executionStatus="error", error={"message": "Slot taken"})
    turns = replay(save(tmp_path, booking(3), refused, later(booking(5), "200", hours=1)))["turns"]
    assert [turn["tools"][0]["repeats"]["turn"] for turn in turns[1:]] == [1, 1]


def test_the_booking_of_a_failed_turn_counts(replay, tmp_path):
    failed = execution("model-error-after-booking")
    report = replay(save(tmp_path, failed, later(failed, "2", minutes=1)))
    assert repeats(report) == [("2", "Book_Appointment")]
    assert "BK-1005" in report["turns"][1]["context"]


def test_a_sub_agents_repeat_is_found_in_its_parents_conversation(replay, tmp_path):
    first = execution("sub-agent-twice")
    policy = policy_file(tmp_path, 'Get_Price = "action"')
    turns = replay(save(tmp_path, first, later(first, "2", hours=1)), "--policy", policy)["turns"]
    assert [(turn["parent_agent"], turn["tools"][0]["repeat"]) for turn in turns[1::3]] == [
        ("AI Agent", False),
        ("AI Agent", True),
    ]


def test_a_turn_that_stands_alone_repeats_only_itself(replay, tmp_path):
    twice = replaced(replaced(execution("parallel-calls"), "2027-03-12", "2027-03-11"), "sess-d2", "")
    path = save(tmp_path, twice, later(twice, "2", minutes=1))
    report = replay(path, "--policy", policy_file(tmp_path, 'Check_Slots = "action"'))
    assert [[call["repeat"] for call in turn["tools"]] for turn in report["turns"]] == [
        [False, True, False]
    ] * 2
    assert report["turns"][0]["tools"][1]["repeats"]["same_turn"]


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ('[policies.Book_Appointment]\nkind = "read"', 0),
        ('{"Book_Appointment": {"resetBy": ["Get_Price"]}}', 0),
        ("[Book_Appointment]\nwindow_seconds = 0.5", 0),
        ('[Book_Appointment]\napproval = true\nshadow = true\nscope = "user"', 1),
        ('[Book_Appointment.failed_when]\nequals = {status = "confirmed"}', 0),
    ],
)
def test_a_policy_file_overrides_the_inferred_policy(text, count, replay, tmp_path):
    assert len(repeats(replay(BOOKING, "--policy", policy_file(tmp_path, text)))) == count


@pytest.mark.parametrize("name", ["draft.toml", "draft.json"])
def test_a_drafted_policy_changes_nothing_and_is_never_overwritten(name, replay, run, tmp_path):
    given = policy_file(tmp_path, '[Get_Price]\nkind = "read"\nfailed_when = {fields = ["a b"]}')
    draft = tmp_path / name
    report = replay(BOOKING, "--policy", given, "--write-policy", draft)
    drafted = (tomllib.loads if name.endswith("toml") else json.loads)(draft.read_text())["policies"]
    assert drafted == {
        "Book_Appointment": {"kind": "action"},
        "Calculator": {"kind": "read"},  # It is attached, and has not run.
        "Check_Slots": {"kind": "read"},
        "Get_Price": {"kind": "read", "failed_when": {"fields": ["a b"]}},
    }
    assert replay(BOOKING, "--policy", draft) == report
    assert "may hold your edits" in run(BOOKING, "--write-policy", draft).error


def test_a_wrong_policy_names_the_tool_and_the_field(run, tmp_path):
    done = run(BOOKING, "--policy", policy_file(tmp_path, '[Book]\nkind = "write"'))
    assert "policy for Book" in done.error
    assert "kind" in done.error


def test_storing_reports_as_a_dry_run_does_and_storing_again_changes_nothing(replay, tembory):
    dry = replay(BOOKING)
    chat = tembory.conversation("sess-h")
    assert replay(BOOKING, "--store") == dry
    turns, context = list(chat.turns()), chat.read(format="contract").payload
    assert [turn.input for turn in turns] == [turn["input"] for turn in dry["turns"]]
    assert turns[2].at.isoformat() == dry["turns"][2]["at"]
    assert context["actions"] == []

    assert replay(N8N / "api-pages", "--store") == dry
    assert (list(chat.turns()), chat.read(format="contract").payload) == (turns, context)


def test_a_form_that_names_another_conversation_is_not_stored_again(replay, tembory, tmp_path):
    recorded = execution("two-agents")
    replay(save(tmp_path, recorded), "--store")
    replay(save(tmp_path, recorded["data"]), "--store")
    assert [len(list(tembory.conversation(name).turns())) for name in ("sess-f", "billing-sess-f")] == [1, 1]


def test_an_import_that_was_interrupted_resumes_without_doubling(replay, tembory, database_url):
    replay(BOOKING, "--store")
    chat = tembory.conversation("sess-h")
    before = chat.read(format="contract").payload
    assert sql(database_url, "DELETE FROM tembory.records WHERE project = %s RETURNING key", tembory.project)
    replay(BOOKING, "--store")
    assert chat.read(format="contract").payload == before
    second = read(BOOKING)[0][4].calls[0]
    outcome = chat.guard.claim(second.call.name, second.call.arguments, at=second.at)
    assert (outcome.status, outcome.action.attempt) == ("repeat", 2)


def test_an_erased_conversation_can_be_imported_again(replay, tembory):
    chat = tembory.conversation("sess-h")
    replay(BOOKING, "--store")
    chat.erase()
    replay(BOOKING, "--store")
    assert len(list(chat.turns())) == 6


def test_any_text_stays_text(replay, run, tembory, tmp_path):
    text = "={{ $json }} [bold]\x1b[2J \0 \ud83d"
    recorded = json.loads(json.dumps(execution("greeting")).replace("Hello!", json.dumps(text)[1:-1]))
    shown = run(save(tmp_path, recorded), "--store").output
    assert "={{ $json }} [bold]\\x1b[2J" in shown
    assert next(tembory.conversation("sess-a").turns()).input == text


def test_the_budget_caps_every_context(replay):
    contexts = [turn["context"] for turn in replay(BOOKING, "--budget", 1500)["turns"]]
    assert 0 < max(map(len, contexts)) <= 1500


def test_a_budget_that_nothing_fits_is_flagged_and_repeats_are_still_found(replay):
    report = replay(BOOKING, "--budget", 5)
    fifth = report["turns"][4]
    assert "BK-1003" not in (fifth["context"] or "")
    assert not fifth["tools"][0]["repeats"]["in_context"]


def test_a_turn_past_the_limit_is_flagged_and_fails_the_import(run, monkeypatch):
    monkeypatch.setenv("TEMBORY_MAX_TURN_BYTES", "700")
    done = run(BOOKING, "--store")
    assert "not_remembered" in done.output
    assert "could not be stored" in done.error
    assert "max_turn_bytes" in done.error


def test_a_summary_model_is_asked_and_its_failure_is_flagged(replay, tmp_path, monkeypatch):
    path = save(tmp_path, *(later(booking(1), str(number), minutes=number) for number in range(9)))
    with ScriptedModel(lambda request: Reply(status=400)) as model:
        monkeypatch.setenv("TEMBORY_PRESETS", json.dumps({"mine": model.preset()}))
        turns = replay(path, "--summary-model", "mine")["turns"]
        assert model.requests
    assert list(turns[-1]["flags"]) == ["summary_failed"]


def test_the_terminal_report_leads_with_the_summary_and_the_repeat(cli, project):
    lines = [" ".join(line.split()) for line in cli("replay", BOOKING).stdout.splitlines()]
    assert lines[0] == "Replayed 6 turns in 1 conversation, with 4 tool calls."
    assert lines[1] == "The guard would have stopped 1 repeated action: Book_Appointment (1)."
    evidence = " ".join(lines[: lines.index("Conversation sess-h")])
    assert "Turn 5 repeats turn 3's Book_Appointment" in evidence
    assert "BK-1003" in evidence
    assert "The first result is in the context of turn 5." in evidence


def test_many_files_show_a_progress_bar_that_stays_out_of_the_json(cli, project, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    done = cli("replay", N8N / "2.41.1", "--json")
    assert "Reading files" in done.stderr
    assert json.loads(done.stdout)["turns"]


def test_with_nothing_to_replay_the_cause_is_an_error_and_no_database_is_needed(run, monkeypatch):
    monkeypatch.setenv("TEMBORY_URL", "postgresql://nobody@127.0.0.1:1/none")
    done = run(N8N / "no-data", "--json")
    assert done.status == 1
    assert "without its data" in done.error
    assert len(json.loads(done.output)["skipped"]) == 3


def test_an_unreachable_database_is_named_without_its_password(run, monkeypatch):
    monkeypatch.setenv("TEMBORY_URL", "postgresql://me:s3cret@127.0.0.1:1/mine")
    monkeypatch.setenv("TEMBORY_RECONNECT_SECONDS", "0")
    done = run(BOOKING)
    assert done.status == 1
    assert "127.0.0.1" in done.error
    assert "s3cret" not in done.error


def test_the_web_page_holds_the_repeat_and_never_replaces_a_recording(run, tmp_path):
    assert run(BOOKING, "--html", tmp_path / "report.html").status == 0
    assert "BK-1003" in (tmp_path / "report.html").read_text("utf-8")
    recording = save(tmp_path, booking(1))
    assert run("--html", recording, BOOKING).status == 1
    assert load(recording) == booking(1)


def test_a_policy_that_matches_no_recorded_tool_is_named(run, tmp_path):
    done = run(BOOKING, "--policy", policy_file(tmp_path, '[policies."Book Appointment"]\nkind = "read"'))
    assert "Book Appointment matches no recorded call. Did you mean Book_Appointment?" in done.error


def test_the_chat_table_is_sent_to_its_own_command(run, tmp_path):
    (tmp_path / "chats.csv").write_text('id,session_id,message\n1,a,"{""type"": ""human""}"\n')
    assert "tembory conversations import" in run(tmp_path / "chats.csv").error


def test_a_draft_holds_odd_names_and_policies_that_toml_has_no_null_for(replay, tmp_path):
    declared = {"windowSeconds": None, "pick": None, "failedWhen": {"equals": {"a.b": "é\x1b", "c": None}}}
    (given := tmp_path / "given.json").write_text(json.dumps({"Book_Appointment": declared}))
    replay(BOOKING, "--policy", given, "--write-policy", draft := tmp_path / "draft.toml")
    assert tomllib.loads(draft.read_text("utf-8"))["policies"]["Book_Appointment"] == {
        "kind": "action",
        "window_seconds": 10**10,
        "failed_when": {"equals": {"a.b": "é\x1b"}},
    }
