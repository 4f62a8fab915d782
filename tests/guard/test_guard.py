import asyncio
import inspect
import os
import signal
import socket
import urllib.request
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from hypothesis import given

from tembory_nodes import Tembory, ToolFailed, ToolPolicy, guarded
from tembory_nodes.guard.canonical import arguments_hash
from tembory_nodes.testing import Reply, ScriptedModel
from tests import strategies
from tests.support import booking, eventually, outlive_lease, race, raising, refused, shown, small_talk

APPROVAL = ToolPolicy(approval=True)


def status(chat, tool="book", arguments=None, result="ok", **options):
    return chat.guard.run(tool, arguments or {}, lambda claim: result, **options).status


def key_of(chat, result="ok", **options):
    return chat.guard.run("book", {}, lambda claim: result, **options).claim.idempotency_key


def interrupt(chat, **options):
    with pytest.raises(TimeoutError):
        chat.guard.run("book", {}, raising(TimeoutError()), **options)


def test_of_eight_racing_processes_one_runs_each_action(tembory, tmp_path):
    def work(number):
        chat = tembory.conversation(f"chat-{number % 2}")
        effect = lambda claim: (tmp_path / f"{claim.tool}-{number}").touch()  # noqa: E731
        return [
            chat.guard.run(f"tool{n}", {}, effect, policy=ToolPolicy(scope="project")).status
            for n in range(20)
        ]

    for statuses in zip(*race(8, work), strict=True):
        assert statuses.count("ran") == 1
        assert set(statuses) <= {"ran", "repeat", "in_progress"}
    assert len(list(tmp_path.iterdir())) == 20


def test_a_repeat_gets_the_stored_result_and_a_notice_of_when(chat):
    chat.guard.run("book", {"slot": 1, "who": "kim"}, lambda claim: {"ref": "B-7", "nul": "\0"})
    again = chat.guard.run("book", {"who": "kim", "slot": 1.0}, pytest.fail)
    assert (again.status, again.result) == ("repeat", {"ref": "B-7", "nul": "\0"})
    assert (
        f"already done with these arguments at {again.action.settled_at:%Y-%m-%d %H:%M}"
        in again.notice["message"]
    )
    assert status(chat, "book", {"slot": True, "who": "kim"}) == status(chat, "other", {"slot": 1}) == "ran"


@given(strategies.json_objects)
def test_key_order_never_changes_the_hash(arguments):
    assert arguments_hash(arguments) == arguments_hash(dict(reversed(arguments.items())))


def test_the_stored_hash_stays_as_it_is():
    assert (
        arguments_hash({"slot": "09:30", "n": 1.0}, tool="book")
        == "h1:f5a7b47f46bccef0ec2ba933920c3614bf18d19e"
    )


@pytest.mark.parametrize(
    ("first", "second", "policy", "same"),
    [
        ({"a": 1, "id": "call_AbCdEf123456"}, {"a": 1}, {}, True),
        ({"id": "own-call"}, {}, {}, True),
        ({"id": "call_AbCdEf123456"}, {"id": "call_AbCdEf654321"}, {}, False),
        ({"a": 1, "id": "order-1"}, {"a": 1, "id": "order-2"}, {}, False),
        ({"a": 1, "note": "x"}, {"a": 1, "note": "y"}, {"ignore": ["note"]}, True),
        ({"l": [{"n": 1, "t": 1}]}, {"l": [{"n": 1, "t": 2}]}, {"ignore": ["l.t"]}, True),
        ({"o": {"id": 1, "x": 1}}, {"o": {"id": 1, "x": 2}}, {"pick": ["o.id"]}, True),
        ({"o": {"id": 1}}, {"o": {"id": 2}}, {"pick": ["o.id"]}, False),
        ({"l": [{"n": 1}]}, {"l": [{"n": 2}]}, {"pick": ["l.n"]}, False),
        ({"order": 1}, {"order": 2}, {"pick": ["misspelled"]}, False),
        ({"a": [1, 2]}, {"a": [2, 1]}, {}, False),
    ],
)
def test_which_arguments_count(first, second, policy, same):
    hashes = {arguments_hash(arguments, ToolPolicy(**policy), "own-call") for arguments in (first, second)}
    assert (len(hashes) == 1) == same


def test_a_read_is_never_blocked_and_a_set_only_while_it_is_the_latest(project):
    chat = Tembory(policies={"price": {"kind": "read"}, "address": ToolPolicy(kind="set")}).conversation(
        "chat"
    )
    assert [status(chat, "price") for _ in range(2)] == ["ran", "ran"]
    assert [status(chat, "address", {"to": to}) for to in "AABA"] == ["ran", "repeat", "ran", "ran"]


def test_a_reset_allows_the_action_once_more_under_a_new_key(chat):
    policy = ToolPolicy(reset_by=["cancel"])
    status(chat, "cancel", {"earlier": True})
    first = key_of(chat, policy=policy)
    status(chat, "cancel", result="Error: too late")
    assert status(chat, policy=policy) == "repeat"
    status(chat, "cancel")
    assert key_of(chat, policy=policy) != first
    assert status(chat, policy=policy) == "repeat"


def test_the_window_runs_on_recorded_time_and_is_short_for_an_undeclared_tool(tembory, chat):
    def claim(tool, minutes, **options):
        at = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(minutes=minutes)
        outcome = chat.guard.claim(tool, {}, at=at, **options)
        if outcome.claim:
            chat.guard.report(outcome.claim, "ok", at=at)
        return outcome.status

    assert [claim("book", minutes) for minutes in (0, 1439, 1440)] == ["claimed", "repeat", "claimed"]
    assert [claim("new", minutes, undeclared=True) for minutes in (0, 14, 15)] == [
        "claimed",
        "repeat",
        "claimed",
    ]
    assert {action.tool for action in tembory.actions() if action.undeclared} == {"new"}


def test_a_forced_repeat_runs_under_a_new_key_and_is_recorded(tembory, chat):
    assert key_of(chat) != key_of(chat, force=True)
    assert [action.forced for action in tembory.actions()] == [True, False]
    status(chat, result="Error: no", force=True)
    assert status(chat) == "repeat"


@pytest.mark.parametrize(
    "result", ["Error: full", {"error": "full"}, {"isError": True}, [{"error": 1}], '{"error": "x"}']
)
def test_a_result_that_reports_an_error_may_be_retried_under_the_same_key(chat, result):
    assert key_of(chat, result) == key_of(chat)
    assert status(chat) == "repeat"


@pytest.mark.parametrize(
    "result", [None, "No Error: here", {"error": None}, {"isError": False}, [{"error": 1}, {}], object()]
)
def test_any_other_result_is_a_success(chat, result):
    assert [status(chat, result=result), status(chat)] == ["ran", "repeat"]


def test_a_policy_can_say_what_failure_looks_like_and_cap_it(chat):
    policy = ToolPolicy(failed_when={"equals": {"body.ok": False}}, max_failures=2)
    statuses = [status(chat, result={"body": {"ok": False}}, policy=policy) for _ in range(3)]
    assert statuses == ["ran", "ran", "denied"]
    assert status(chat, policy=policy, force=True) == "ran"


def test_only_a_certain_failure_is_retried(tembory):
    def after_handling_a_refusal(claim):
        try:
            raise ConnectionRefusedError
        except OSError:
            raise TimeoutError  # noqa: B904

    with (
        socket.socket() as closed,
        ScriptedModel(lambda request: Reply(status=int(request.path[-3:]))) as server,
    ):
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
        tools = {
            raising(ToolFailed("no")): "ran",
            raising(KeyError("listed")): "ran",
            lambda claim: httpx.post(nowhere): "ran",
            lambda claim: urllib.request.urlopen(nowhere): "ran",
            lambda claim: httpx.post(f"{server.url}/422").raise_for_status(): "ran",
            lambda claim: urllib.request.urlopen(f"{server.url}/404", b"{}"): "ran",
            lambda claim: httpx.post(f"{server.url}/502").raise_for_status(): "unknown",
            raising(ValueError()): "unknown",
            after_handling_a_refusal: "unknown",
        }
        for number, (tool, next_status) in enumerate(tools.items()):
            chat = tembory.conversation(f"chat-{number}")
            with pytest.raises((ToolFailed, LookupError, ValueError, OSError, httpx.HTTPError)):
                chat.guard.run("book", {}, tool, policy=ToolPolicy(failed_on=[LookupError]))
            assert status(chat) == next_status, number


def test_an_unknown_outcome_blocks_until_a_person_settles_it(tembory, chat):
    interrupt(chat)
    blocked = chat.guard.run("book", {}, pytest.fail, force=True)
    refused("action_blocked", getattr, blocked, "result")
    small_talk(chat, 20)
    assert "book with {}: outcome unknown" in shown(chat, budget_chars=300)
    tembory.settle(blocked.action.id, succeeded=False)
    refused("action_state", tembory.settle, blocked.action.id, succeeded=True)
    interrupt(chat)
    [unknown] = tembory.actions("unknown")
    assert unknown.idempotency_key == blocked.action.idempotency_key
    tembory.settle(unknown.id, succeeded=True, result="B-7", by="front desk")
    assert chat.guard.run("book", {}, pytest.fail).result == "B-7"
    refused("no_action", Tembory(project="another").settle, unknown.id, succeeded=True)


def test_a_reconciler_settles_an_unknown_outcome_when_it_can_tell(chat):
    interrupt(chat)
    assert status(chat, reconcile=lambda action: None) == "unknown"
    interrupt(chat, reconcile=raising(ToolFailed()))
    found = chat.guard.run("book", {}, pytest.fail, reconcile=lambda action: {"key": action.idempotency_key})
    assert (found.result, found.action.settled_by) == ({"key": found.action.idempotency_key}, "reconciler")


def test_an_idempotent_tool_is_rerun_under_the_same_key(tembory, chat):
    interrupt(chat)
    [unknown] = tembory.actions("unknown")
    assert key_of(chat, policy=ToolPolicy(idempotent=True)) == unknown.idempotency_key
    assert [action.status for action in tembory.actions()] == ["succeeded"]


def test_a_dead_workers_action_becomes_unknown_and_a_slow_live_ones_does_not(project, database_url):
    chat = Tembory(lease_seconds=1.5).conversation("chat")
    if (pid := os.fork()) == 0:
        chat.guard.run("book", {}, lambda claim: os.kill(os.getpid(), signal.SIGKILL))
    os.waitpid(pid, 0)

    def slow(claim):
        outlive_lease(database_url, project, "actions")
        return status(chat, "slow")

    assert chat.guard.run("slow", {}, slow).result == "in_progress"
    assert status(chat) == "unknown"


def test_a_late_report_settles_its_own_action_even_against_a_guess(tembory, chat):
    claims = [chat.guard.claim(tool, {}, timeout_seconds=0.01).claim for tool in ("book", "mail")]
    eventually(lambda: len(tembory.actions("unknown")) == 2)
    tembory.settle(claims[1].action, succeeded=False)
    for claim in claims:
        chat.guard.report(claim.model_dump(), "late")
        assert chat.guard.run(claim.tool, {}, pytest.fail).result == "late"
    refused("no_action", chat.guard.report, claims[0].model_copy(update={"token": "forged"}), "other")


def test_resuming_after_an_approval_reruns_nothing_that_had_finished(tembory, chat):
    ran = []

    def step(call_id, mail, refund):
        guard = Tembory().conversation(chat.id).guard
        return [
            guard.run("mail", mail | {"id": call_id}, lambda _: ran.append("mail") or "M-1", call_id=call_id),
            guard.run("refund", refund, lambda _: ran.append("refund"), policy=APPROVAL),
        ]

    _, waiting = step("c1", {"to": "kim", "text": "hi"}, {"order": 12, "eur": 5})
    assert step("c2", {"to": "kim", "text": "hi"}, {"order": 12, "eur": 5})[1].action == waiting.action
    assert "waits for a person's approval" in shown(chat)
    tembory.approve(waiting.action.id, by="front desk")
    mail, refund = step("c3", {"text": "hi", "to": "kim"}, {"eur": 5, "order": 12})
    assert (ran, mail.result, refund.status) == (["mail", "refund"], "M-1", "ran")
    assert (tembory.actions()[0].id, tembory.actions()[0].settled_by) == (waiting.action.id, "front desk")


def test_an_approval_is_for_the_exact_arguments_and_for_one_run(tembory, chat):
    policy = ToolPolicy(approval=True, pick=["order"], reset_by=["undo"])

    def refund(eur):
        return chat.guard.run("refund", {"order": 12, "eur": eur}, lambda claim: "ok", policy=policy)

    tembory.approve(refund(5).action.id)
    assert refund(500).status == "needs_approval"
    tembory.deny(refund(500).action.id)
    assert refund(500).status == "denied"
    tembory.approve(refund(6).action.id)
    assert race(4, lambda _: refund(6).status).count("ran") == 1
    status(chat, "undo")
    assert refund(6).status == "needs_approval"


def test_a_scope_can_span_a_users_channels(tembory):
    policy = ToolPolicy(scope="user", reset_by=["cancel"])
    mail, phone, stranger = (tembory.conversation(name, user=user) for name, user in ("mu", "pu", "sv"))
    assert [status(chat, policy=policy) for chat in (mail, phone, stranger)] == ["ran", "repeat", "ran"]
    status(stranger, "cancel")
    assert status(mail, policy=policy) == "repeat"
    status(phone, "cancel")
    assert status(mail, policy=policy) == "ran"
    refused("invalid_input", status, tembory.conversation("anonymous"), policy=policy)


def test_shadow_mode_blocks_nothing_and_records_what_it_would_have(tembory, chat):
    assert [status(chat, policy=ToolPolicy(shadow=True)) for _ in range(2)] == ["ran", "ran"]
    assert status(chat, "refund", policy=ToolPolicy(shadow=True, approval=True)) == "ran"
    assert [action.would_block for action in tembory.actions()] == ["needs_approval", "repeat", None]


def test_an_action_shows_in_the_context_until_a_shown_turn_holds_it(chat):
    status(chat, "book", {"slot": "09:30"}, {"ref": "B-7"})
    assert 'book with {"slot":"09:30"}: done' in shown(chat)
    chat.write(booking())
    assert "Actions on record" not in shown(chat)
    small_talk(chat, 60)
    assert 'result {"ref":"B-7"}' in shown(chat)


def test_with_the_database_down_an_action_does_not_run_and_a_read_does():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        chat = Tembory(f"postgresql://127.0.0.1:{closed.getsockname()[1]}/none").conversation("chat")
        refused("store_unavailable", chat.guard.run, "book", {}, pytest.fail)
        assert status(chat, policy=ToolPolicy(kind="read")) == "ran"


def test_an_async_tool_passed_to_run_is_not_recorded_as_done(chat):
    async def book(claim):
        return "B-7"

    assert "arun" in str(refused("tool_failed", chat.guard.run, "book", {}, book))
    assert asyncio.run(chat.guard.arun("book", {}, book)).status == "ran"


def test_a_cancelled_async_tool_is_unknown(chat):
    async def cancel_midway():
        started = asyncio.Event()

        async def book(claim):
            started.set()
            await asyncio.sleep(60)

        task = asyncio.create_task(chat.guard.arun("book", {}, book))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancel_midway())
    assert status(chat) == "unknown"


def test_the_decorator_guards_sync_and_async_functions(chat):
    keys = []

    @guarded
    def book(slot, seats=1, *, idempotency_key):
        keys.append(idempotency_key)
        return {"ref": f"B-{len(keys)}"}

    @guarded(policy=APPROVAL, guard=chat.guard)
    async def refund(order):
        pytest.fail("ran without approval")

    refused("invalid_input", book, "09:30")
    with chat.turn("Book twice"):
        assert book("09:30") == book(slot="09:30", seats=1) == {"ref": "B-1"}
    assert [call.metadata for call in next(chat.turns()).tools] == [{}, {"guard": "repeat"}]
    assert list(inspect.signature(book).parameters) == ["slot", "seats"]
    assert refused("action_blocked", asyncio.run, refund(12)).facts["status"] == "needs_approval"


@pytest.mark.parametrize(("lines", "again"), [([{"qty": 1}], "repeat"), ([{}, {"error": "Sold out"}], "ran")])
def test_a_failure_path_through_a_list_needs_an_element_that_has_it(chat, lines, again):
    policy = ToolPolicy(failed_when={"fields": ["lines.error"]})
    assert [status(chat, result={"lines": lines}, policy=policy) for _ in range(2)] == ["ran", again]
