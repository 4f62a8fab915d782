"""A probable repeat is held once."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from tembory_nodes import Tembory, ToolPolicy, guarded
from tembory_nodes.contract.errors import ActionBlocked
from tests.support import race, shown

ASK = ToolPolicy(similar="ask")
FIRST, SECOND, THIRD = (
    {"to": "kim@example.com", "text": text}
    for text in (
        "Your bike 17 is repaired and ready to collect.",
        "We have repaired bike 17. Come and collect it!",
        "Bike 17: repair finished, ready for collection.",
    )
)


def send(guard, arguments, result="sent", policy=ASK, **options):
    return guard.run("send", arguments, lambda claim: result, policy=policy, **options)


def statuses(guard, *calls, **options):
    return [send(guard, arguments, **options).status for arguments in calls]


def test_the_model_is_told_what_was_done_and_asking_again_runs_it(chat):
    send(chat.guard, FIRST, {"id": "M-1"})
    held = send(chat.guard, SECOND)

    assert (held.status, held.notice["arguments"], held.notice["result"]) == ("similar", FIRST, {"id": "M-1"})
    assert f"at {held.action.settled_at:%Y-%m-%d %H:%M}" in held.notice["message"]
    assert "call it again" in held.notice["message"]
    assert "Come and collect" not in shown(chat)
    assert statuses(chat.guard, THIRD, SECOND, SECOND, THIRD) == ["similar", "ran", "repeat", "similar"]


def test_it_is_off_unless_a_policy_or_the_default_asks(project):
    def second(policies):
        chat = Tembory(policies=policies).conversation(str(policies))
        return statuses(chat.guard, FIRST, SECOND, policy=None)[1]

    assert second({}) == second({"*": ASK, "send": {"similar": "run"}}) == "ran"
    assert second({"*": ASK, "send": {"kind": "read"}}) == "ran"
    assert second({"*": ASK}) == second({"*": ASK, "send": {"windowSeconds": 60}}) == "similar"


def test_the_default_is_read_from_the_settings_file(project, tmp_path, monkeypatch):
    monkeypatch.setenv("TEMBORY_CONFIG", str(tmp_path / "tembory.toml"))
    (tmp_path / "tembory.toml").write_text('[policies."*"]\nsimilar = "ask"\n')
    assert statuses(Tembory().conversation("c").guard, FIRST, SECOND, policy=None) == ["ran", "similar"]


def test_an_unknown_or_running_attempt_holds_and_a_failed_one_does_not(tembory):
    def times_out(claim):
        raise TimeoutError

    unknown, running, failed = (tembory.conversation(name).guard for name in "abc")
    with suppress(TimeoutError):
        unknown.run("send", FIRST, times_out, policy=ASK)
    running.claim("send", FIRST, policy=ASK)
    send(failed, FIRST, "Error: no such mailbox")

    assert "is unknown" in send(unknown, SECOND).notice["message"]
    assert "still running" in send(running, SECOND).notice["message"]
    assert send(failed, SECOND).status == "ran"


def test_what_allows_an_exact_repeat_allows_a_reworded_one(tembory):
    def after(name, between=lambda guard: None, policy=ASK, **options):
        guard = tembory.conversation(name).guard
        send(guard, FIRST, policy=policy)
        between(guard)
        return send(guard, SECOND, policy=policy, **options).status

    resettable, setting = (
        ToolPolicy(similar="ask", reset_by=["recall"]),
        ToolPolicy(similar="ask", kind="set"),
    )
    assert after("forced", force=True) == "ran"
    assert after("late", at=datetime.now(UTC) + timedelta(days=2)) == "ran"
    assert after("reset", lambda guard: guard.run("recall", {}, lambda claim: "ok"), resettable) == "ran"
    assert after("set anew", lambda guard: send(guard, {"to": "x"}, policy=setting), setting) == "ran"
    assert after("not reset", policy=resettable) == after("still set", policy=setting) == "similar"


def test_shadow_mode_records_the_hold_and_runs(chat, tembory):
    assert statuses(chat.guard, FIRST, SECOND, policy=ToolPolicy(similar="ask", shadow=True)) == [
        "ran",
        "ran",
    ]
    assert [action.would_block for action in tembory.actions()] == ["similar", None]


def test_only_what_the_policy_compares_counts(chat):
    policy = ToolPolicy(similar="ask", ignore=["trace"])
    assert statuses(chat.guard, FIRST | {"trace": 1}, SECOND | {"trace": 2}, policy=policy) == [
        "ran",
        "similar",
    ]


def test_the_scope_decides_whose_calls_count(tembory):
    for scope, expected in (("conversation", "ran"), ("user", "ran"), ("project", "similar")):
        guards = [tembory.conversation(f"{scope}-{user}", user=user).guard for user in ("ana", "bo")]
        policy = ToolPolicy(similar="ask", scope=scope)
        outcomes = [
            send(guard, call, policy=policy) for guard, call in zip(guards, (FIRST, SECOND), strict=True)
        ]
        assert outcomes[1].status == expected


def test_only_the_conversation_that_was_told_can_ask_again_and_not_for_ever(tembory):
    first, told, other = (tembory.conversation(name).guard for name in "abc")
    options = {"policy": ToolPolicy(similar="ask", scope="project")}
    send(first, FIRST, **options)
    assert [send(guard, SECOND, **options).status for guard in (told, other)] == ["similar", "similar"]
    later = datetime.now(UTC) + timedelta(hours=1)
    assert statuses(told, SECOND, SECOND, at=later, **options) == ["similar", "ran"]


def test_a_repeat_is_found_behind_many_other_calls(chat):
    others = [
        {"to": "kim@example.com", "text": f"Your bike {number} is repaired."} for number in range(30, 60)
    ]
    assert statuses(chat.guard, FIRST, *others, SECOND) == ["ran"] * 31 + ["similar"]


def test_a_call_from_before_the_policy_asked_counts(chat):
    send(chat.guard, FIRST, policy=None)
    assert send(chat.guard, SECOND).status == "similar"


def test_the_hold_comes_before_the_approval_and_not_again_after_it(chat, tembory):
    policy = ToolPolicy(similar="ask", approval=True)
    send(chat.guard, FIRST)
    assert send(chat.guard, SECOND, policy=policy).status == "similar"
    tembory.approve(send(chat.guard, SECOND, policy=policy).action.id)
    assert send(chat.guard, SECOND, policy=policy).status == "ran"


def test_a_retried_turn_has_not_asked_again(chat):
    send(chat.guard, FIRST)
    for round in (0, 1):
        assert send(chat.guard.within("m2"), SECOND, round=round).status == "similar"
    assert statuses(chat.guard.within("m2"), SECOND, SECOND) == ["similar", "ran"]


def test_only_a_later_round_can_ask_again_and_it_may_use_any_words(chat):
    send(chat.guard, FIRST)
    guard = chat.guard.within("m2")
    assert statuses(guard, SECOND, SECOND, round=0) == ["similar", "similar"]
    assert send(guard, THIRD, round=1).status == "ran"


def test_of_racing_wordings_one_runs(tembory):
    def work(number):
        guard = tembory.conversation(f"chat-{number}").guard
        calls = [(FIRST, SECOND, THIRD)[number] | {"shop": shop} for shop in range(15)]
        return statuses(guard, *calls, policy=ToolPolicy(similar="ask", scope="project"))

    for outcomes in zip(*race(3, work), strict=True):
        assert sorted(outcomes) == ["ran", "similar", "similar"]


def test_a_guarded_function_raises_with_the_notice_and_then_runs(chat):
    @guarded(policy=ASK, guard=chat.guard)
    def notify(to, text):
        return text

    notify(**FIRST)
    with pytest.raises(ActionBlocked, match="looks like a repeat") as held:
        notify(**SECOND)
    assert held.value.facts["notice"]["result"] == FIRST["text"]
    assert notify(**SECOND) == SECOND["text"]


def test_values_that_a_redactor_hides_still_tell_calls_apart(chat, pin):
    calls = FIRST | {"to": "[hidden]"}, SECOND | {"to": pin}, THIRD | {"to": pin}
    assert statuses(chat.guard, *calls) == ["ran", "ran", "similar"]
