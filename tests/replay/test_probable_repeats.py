import tomllib

from tests.replay.recordings import booking, replaced, runs, save


def with_note(recorded, note):
    """The booking as it would have been with free text in place of the customer's name."""
    return replaced(recorded, "Noor Example", note)


def reworded(folder):
    first = with_note(booking(3), "Noor wants the brakes checked and adjusted")
    return save(folder, first, with_note(booking(5), "Check and adjust the brakes for Noor"))


def test_a_reworded_repeat_is_reported_apart_from_certain_ones(replay, run, tmp_path):
    first, second = (turn["tools"][0] for turn in replay(reworded(tmp_path))["turns"])
    assert [(call["repeat"], call["probable_repeat"]) for call in (first, second)] == [
        (False, False),
        (False, True),
    ]
    assert (second["probably_repeats"]["turn"], second["probably_repeats"]["arguments"]) == (
        1,
        first["arguments"],
    )

    said = run(reworded(tmp_path), "--html", page := tmp_path / "report.html").output
    assert "would have held 1 probable repeat: Book_Appointment (1)" in " ".join(said.split())
    assert "would have stopped" not in said
    assert "Probably done" in page.read_text("utf-8")


def test_a_declared_policy_can_turn_it_off_and_the_default_is_no_unknown_tool(run, tmp_path):
    (policy := tmp_path / "policy.toml").write_text('["*"]\nsimilar = "run"')
    done = run(reworded(tmp_path), "--policy", policy)
    assert ("No action was repeated." in done.output, done.error) == (True, "")


def test_the_draft_asks_for_actions_with_free_text_and_both_calls_are_stored(replay, tmp_path, tembory):
    replay(reworded(tmp_path), "--write-policy", draft := tmp_path / "draft.toml")
    assert tomllib.loads(draft.read_text())["policies"] == {
        "Book_Appointment": {"kind": "action", "similar": "ask"},
        "Calculator": {"kind": "read"},
        "Check_Slots": {"kind": "read"},
        "Get_Price": {"kind": "read"},
    }
    replay(reworded(tmp_path), "--policy", draft, "--store")
    assert [action.status for action in tembory.actions()] == ["succeeded"] * 2


def test_a_call_after_one_that_timed_out_would_have_been_stopped(replay, run, tmp_path, tembory):
    timed_out = booking(3)
    runs(timed_out, "Book Appointment")[0].update(
        executionStatus="error", error={"message": "timeout of 9ms exceeded"}
    )
    assert "unknown: it may have taken effect" in run(save(tmp_path, timed_out, booking(5))).output

    second = replay(save(tmp_path, timed_out, booking(5)), "--store")["turns"][1]["tools"][0]
    assert (second["repeat"], second["repeats"]["was_unknown"]) == (True, True)
    assert [action.status for action in tembory.actions()] == ["succeeded"]
