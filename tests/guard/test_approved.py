"""A worker runs each approved call once, exactly as it was approved, and the conversation learns of it."""

import asyncio
import functools
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import pytest
from pydantic import AfterValidator, BaseModel, SecretStr

from tembory_nodes import Claim, Tembory, Tool, ToolFailed, ToolPolicy, guarded, run_node
from tembory_nodes.client.approved import ApprovedWork
from tembory_nodes.store.postgres import PostgresStore
from tembory_nodes.testing import Call, ScriptedModel
from tests.receiver import receiving
from tests.support import cancel_once, eventually, outlive_lease, race, refused, shown, tables_holding

ASKS = ToolPolicy(approval=True)


def approved(tembory, arguments=None, tool="refund", conversation="test-chat", user=None, **policy):
    guard = tembory.conversation(conversation, user=user).guard
    waiting = guard.claim(tool, arguments or {"order": "A-1"}, policy=ToolPolicy(approval=True, **policy))
    return tembory.approve(waiting.action.id, by="Mara")


@pytest.fixture
def effects(tmp_path):
    (path := tmp_path / "effects").touch()
    return path


@pytest.fixture
def refund(effects):
    def refund(order: str, claim: Claim):
        with effects.open("a") as file:
            file.write(f"{claim.idempotency_key}\n")
        return {"refund": f"F-{order}"}

    return refund


def test_an_approved_call_runs_once_and_is_recorded_as_its_users(tembory, chat, refund, effects):
    action, other = approved(tembory, user="ana", scope="user"), approved(tembory, tool="wire")
    waiting = chat.guard.claim("refund", {"order": "A-2"}, policy=ASKS).action
    [ran] = tembory.run_approved([refund])
    assert (ran.id, ran.status, ran.result) == (action.id, "succeeded", {"refund": "F-A-1"})
    assert tembory.run_approved([refund]) == []
    assert effects.read_text().split() == [action.idempotency_key]
    [turn] = chat.turns()
    assert (turn.role, turn.author, turn.user, turn.tools[0].result) == ("tool", "Mara", "ana", ran.result)
    assert shown(chat).count("F-A-1") == 1
    assert tembory.actions("approved", "needs_approval") == [waiting, other]
    elsewhere = tembory.conversation("other", user="ana").guard
    assert elsewhere.claim("refund", {"order": "A-1"}, policy=ToolPolicy(scope="user")).status == "repeat"


def test_of_four_racing_workers_and_an_agent_one_runs_each_call(tembory, chat, refund, effects):
    keys = [approved(tembory, {"order": f"A-{n}"}, scope="project").idempotency_key for n in range(6)]

    def work(number):
        if number < 4:
            return len(Tembory().run_approved([refund]))
        guard, policy = Tembory().conversation("other").guard, ToolPolicy(approval=True, scope="project")
        for order in (f"A-{n}" for n in range(6)):
            guard.run("refund", {"order": order}, functools.partial(refund, order), policy=policy)
        return 0

    by_workers = sum(race(5, work))
    assert sorted(effects.read_text().split()) == sorted(keys)
    assert (len(list(chat.turns())), len(tembory.actions("succeeded"))) == (by_workers, 6)


def in_a_process_that_is_killed(work):
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


def die(*arguments, **named):
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_killed_worker_leaves_the_call_unknown(tembory, chat, refund, effects):
    approved(tembory)
    in_a_process_that_is_killed(lambda: Tembory(lease_seconds=0.2).run_approved([Tool(die, name="refund")]))
    eventually(lambda: tembory.actions("unknown"))
    assert (tembory.run_approved([refund]), effects.read_text()) == ([], "")
    assert "Whether it took effect is unknown" in next(chat.turns()).tools[0].error


@pytest.mark.parametrize(("kind", "step"), [(ApprovedWork, "_record"), (PostgresStore, "mark_recorded")])
def test_a_crash_after_the_run_loses_no_record_and_doubles_none(tembory, chat, refund, effects, kind, step):
    approved(tembory)
    in_a_process_that_is_killed(lambda: (setattr(kind, step, die), Tembory().run_approved([refund])))
    assert tembory.run_approved([]) == tembory.store.approved_calls() == []
    assert [turn.tools[0].result for turn in chat.turns()] == [{"refund": "F-A-1"}]
    assert len(effects.read_text().split()) == 1


def test_failures_are_judged_by_the_policy_and_stop_no_other_call(project, chat):
    tembory = Tembory(policies={"refund": {"failedOn": ["KeyError"], "failedWhen": {"prefixes": ["No"]}}})
    answers = {"A": ToolFailed("Closed"), "B": TimeoutError(), "C": KeyError(), "D": "No funds", "E": "Paid"}

    def refund(order):
        if isinstance(answers[order], Exception):
            raise answers[order]
        return answers[order]

    for order in answers:
        approved(tembory, {"order": order})
    statuses = [action.status for action in tembory.run_approved([refund])]
    assert statuses == ["failed", "unknown", "failed", "failed", "succeeded"]
    assert [turn.tools[0].error or turn.tools[0].result for turn in chat.turns()] == [
        "Closed", "Whether it took effect is unknown. TimeoutError", "KeyError", "No funds", "Paid",
    ]  # fmt: skip
    assert tembory.run_approved([refund]) == []


def test_a_slow_tool_keeps_its_claim(project, chat, database_url):
    def refund(order):
        outlive_lease(database_url, project, "actions")
        return "Paid"

    approved(tembory := Tembory(lease_seconds=0.3))
    assert tembory.run_approved([Tool(refund)])[0].result == "Paid"


class Line(BaseModel):
    price: Decimal
    due: date = date(2031, 1, 1)


@pytest.mark.parametrize("is_async", [False, True])
def test_guarded_functions_get_their_typed_arguments_and_guard_what_they_call(tembory, chat, is_async):
    got = []

    @guarded(policy=ASKS)
    def refund(lines: list[Line], note: str = "none", *, idempotency_key: str, **options):
        got.append((lines, note, options, idempotency_key))
        return refund([], "nested") if lines else None

    class Shop:
        @guarded(policy=ToolPolicy(approval=True, ignore=["self"]))
        async def cancel(self, order: int):
            got.append((self, order, asyncio.get_running_loop()))

    shop = Shop()
    with chat.turn("Undo it all"):
        first = refused("action_blocked", refund, [Line(price="9.50")], rush=True).facts["action"]
        second = refused("action_blocked", asyncio.run, shop.cancel(7)).facts["action"]
    key = tembory.approve(first).idempotency_key
    tembory.approve(second)
    with asyncio.Runner() as runner:
        tools = [refund, shop.cancel]
        runner.run(tembory.arun_approved(tools)) if is_async else tembory.run_approved(tools)
        assert (got[1][:2], got[1][2] is runner.get_loop()) == ((shop, 7), is_async)
    assert got[0] == ([Line(price="9.5")], "none", {"rush": True}, key)
    assert [action.arguments["note"] for action in tembory.actions("needs_approval")] == ["nested"]


def test_a_plain_function_gets_the_key_and_no_echoed_call_id(tembory):
    action = approved(tembory, {"order": "A-1", "id": "call_a1b2c3d4e5"}, tool="shop.refund")
    tool = Tool(
        lambda order, idempotency_key, note="none": [order, idempotency_key, note], name="shop_refund"
    )
    assert tembory.run_approved([tool])[0].result == ["A-1", action.idempotency_key, "none"]


def test_what_cannot_be_given_exactly_as_approved_waits_with_a_warning(tembory, pin, caplog):
    ran = []

    def refund(order: str, cents: Annotated[int, AfterValidator(lambda euros: euros * 100)] = 0):
        ran.append(order)

    for arguments in ({"order": pin}, {"order": "A", "cents": 500}, {"ordre": "A"}, ["A"]):
        approved(tembory, arguments)
    assert tembory.run_approved([refund]) == tembory.run_approved([refund]) == ran == []
    reasons = ("redacted", "each time that they validate", "order: Field required", "no JSON object")
    assert [caplog.text.count(reason) for reason in reasons] == [1] * 4
    assert len(tembory.actions("approved")) == 4


def test_a_python_value_reaches_the_tool_as_it_was_passed_or_the_call_waits(tembory, chat, caplog):
    ran, day = [], date(2031, 1, 1)

    @guarded(policy=ASKS)
    def wire(to, *items, due: date | None = None, more: dict[int, Any] | None = None, since=day, **options):
        ran.append((to, items, due, more, since, options))

    @guarded(policy=ASKS)
    def unlock(pin: SecretStr):
        ran.append(pin)

    waiting = {
        "none to *items": lambda: wire("A", "lamp"),
        "'to': Decimal": lambda: wire(Decimal("10.00")),
        "'to': date": lambda: wire([{"on": day}]),
        "'to': int key": lambda: wire({1: 2}),
        "'more': Decimal": lambda: wire("A", more={1: Decimal(2)}),
        "'options': set": lambda: wire("A", tags={"a"}),
        "is a secret": lambda: unlock(SecretStr("4417")),
    }
    with chat.turn("Wire it"):
        for call in (*waiting.values(), lambda: wire("10", due=day, more={1: 2}, rush=True)):
            tembory.approve(refused("action_blocked", call).facts["action"])
    copy = Tembory(project=f"{tembory.project}-copy")
    copy.restore(next(tembory.export()))
    assert [len(each.run_approved([wire, unlock])) for each in (tembory, copy)] == [1, 1]
    assert ran == [("10", (), day, {1: 2}, day, {"rush": True})] * 2
    assert [reason for reason in waiting if reason not in caplog.text] == []


def call_by_a_model(tool, arguments):
    """Gives what the model was told."""
    with ScriptedModel([Call("refund", arguments), "Done."]) as model:
        asked = {"preset": model.preset(), "text": "Go", "tools": [tool], "dataVariable": "a", "memory": True}
        run_node("temboryAiChat", asked, [{"sessionId": "test-chat"}])
    return model.requests[-1].messages[-1]["content"]


@pytest.mark.parametrize("is_guarded", [False, True])
def test_a_models_call_of_an_unannotated_function_runs_with_its_json_and_the_defaults(tembory, is_guarded):
    def refund(amount, rate=Decimal("1.5")):
        return repr((amount, rate))

    tool = guarded(policy=ASKS)(refund) if is_guarded else Tool(refund, policy=ASKS)
    call_by_a_model(tool, {"amount": "10"})
    tembory.approve(tembory.actions("needs_approval")[0].id)
    assert [action.result for action in tembory.run_approved([tool])] == ["('10', Decimal('1.5'))"]


def yielding(order):
    yield "paid"


async def yielding_async(order):
    yield "paid"


@pytest.mark.parametrize("function", [yielding, yielding_async])
def test_a_generator_never_counts_as_done(tembory, caplog, function):
    tool = Tool(function, name="refund")
    approved(tembory)
    assert (tembory.run_approved([tool]), "is a generator" in caplog.text) == ([], True)
    assert "is a generator" in call_by_a_model(tool, {"order": "A-2"})
    assert [action.status for action in tembory.actions()] == ["failed", "approved"]


def test_a_decorator_cannot_change_what_was_approved(tembory):
    paid = []
    inner = guarded(name="refund")(lambda cents: paid.append(cents))
    approved(tembory, {"cents": 500})
    outer = functools.wraps(inner)(lambda cents: inner(cents * 100))
    [action] = tembory.run_approved([Tool(outer, name="refund")])
    assert (action.status, paid) == ("failed", [])


def test_of_two_approved_wordings_of_one_call_one_runs(tembory, chat):
    wordings = [approved(tembory, {"order": "A-1", "note": note}, ignore=["note"]) for note in "ab"]
    assert [
        action.result for action in tembory.run_approved([Tool(lambda order, note: note, name="refund")])
    ] == ["a"]
    assert [action.id for action in tembory.actions("superseded")] == [wordings[1].id]


def test_a_denial_that_is_overturned_after_another_wording_ran_runs_nothing(tembory, chat):
    tool = Tool(lambda order, note: note, name="refund")
    denied = tembory.deny(approved(tembory, {"order": "A-1", "note": "a"}, ignore=["note"]).id)
    approved(tembory, {"order": "A-1", "note": "b"}, ignore=["note"])
    assert [action.result for action in tembory.run_approved([tool])] == ["b"]
    tembory.approve(denied.id)
    assert tembory.run_approved([tool]) == tembory.actions("approved") == []


def test_a_cancelled_worker_gives_back_what_it_has_not_started(tembory, refund, effects):
    approved(tembory)
    claimed, claim = threading.Event(), tembory.store.claim_approved

    def claim_and_wait(*held):
        from tembory_nodes.background.bridge import cancellation

        granted = claim(*held)
        claimed.set()
        cancellation.get().result(60)
        return granted

    tembory.store.claim_approved = claim_and_wait
    cancel_once(claimed, lambda: tembory.arun_approved([refund]))
    assert (len(eventually(lambda: tembory.actions("approved"))), effects.read_text()) == (1, "")
    assert len(Tembory().run_approved([refund])) == 1


@pytest.mark.parametrize("status", ["running", "succeeded"])
def test_an_erasure_during_or_just_after_the_run_leaves_nothing(tembory, chat, database_url, status):
    word, look = f"zq{tembory.project}", tembory.store.actions
    approved(tembory, {"order": word})

    def look_then_erase(**filters):
        found = look(**filters)
        if found and found[0].status == status:
            chat.erase()
        return found

    tembory.store.actions = look_then_erase
    tembory.run_approved([Tool(lambda order: len(look_then_erase()), name="refund")])
    assert tables_holding(database_url, word) == []


def test_wrong_tools_are_refused_before_anything_runs(tembory, refund):
    approved(tembory)
    assert "as a list" in str(refused("invalid_input", tembory.run_approved, refund))
    assert "not a str" in str(refused("invalid_input", tembory.run_approved, [refund, "wire"]))
    refused("duplicate_tool", tembory.run_approved, [refund, Tool(print, name="refund")])
    assert len(tembory.actions("approved")) == 1


def test_the_command_runs_calls_and_delivers_notices_once_or_until_it_is_stopped(tembory, cli, tmp_path):
    (tmp_path / "shop.py").write_text("async def refund(order: int):\n    return order + 1\n")
    (config := tmp_path / "tembory.toml").write_text('tool_functions = ["shop.py:refund"]')
    approved(tembory, {"order": 1})
    with receiving() as receiver:
        webhook = {f"TEMBORY_{name.upper()}": value for name, value in receiver.settings.items()}
        once = ("actions", "work", "--once", "--json", "--tool", "shop.py:refund")
        done = cli(*once, cwd=tmp_path, env=os.environ | webhook)
    assert ([each["result"] for each in json.loads(done.stdout)], len(receiver.taken)) == ([2], 1)

    command = [Path(sys.executable).with_name("tembory"), "actions", "work", "--json", "--interval", "0.02"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, env=os.environ | {"TEMBORY_CONFIG": str(config)}
    ) as worker:
        try:
            for order in (2, 3):
                approved(tembory, {"order": order})
                assert json.loads(worker.stdout.readline())["result"] == order + 1
        finally:
            worker.terminate()
    assert worker.returncode == 0
