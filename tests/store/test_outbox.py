"""People are told at least once when an action needs them, whatever the receiver does."""

import logging
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from itertools import pairwise

import pytest

from tembory_nodes import Tembory, ToolPolicy, hookimpl
from tembory_nodes.client import people
from tembory_nodes.contract.errors import StoreUnavailable
from tembory_nodes.plugins.registry import registry
from tembory_nodes.store.postgres import courier
from tembory_nodes.store.status import examine
from tests.gateway.serving import serving
from tests.receiver import SECRET, forget_couriers, receiving
from tests.support import eventually, race, refused, sql, tables_holding


@pytest.fixture
def receiver(project, monkeypatch):
    monkeypatch.setattr(courier, "POLL_SECONDS", 0.03)
    monkeypatch.setattr(courier, "FIRST_PAUSE_SECONDS", 0.01)
    with receiving() as running:
        yield running


def ask(tembory, order="A-1", conversation="chat", user=None):
    guard = tembory.conversation(conversation, user=user).guard
    return guard.claim("refund", {"order": order}, policy=ToolPolicy(approval=True)).action


@contextmanager
def plugin(name, hook):
    registry().register(type("Plugin", (), {"receive_notice": staticmethod(hookimpl(hook))}), name)
    try:
        yield
    finally:
        registry().unregister(name)


def test_an_approval_is_posted_once_with_a_signature(receiver, project):
    tembory = Tembory(**receiver.settings)
    action = ask(tembory, "Ä-1\0", user="ana")
    ask(tembory, "Ä-1\0", user="ana")
    tembory.store.deliver(None)
    [notice] = receiver.taken
    assert (notice["type"], notice["project"], notice["conversation"], notice["user"]) == (
        "approval.requested", project, "chat", "ana",
    )  # fmt: skip
    assert notice["data"] == {"action": action.id, "tool": "refund", "arguments": {"order": "Ä-1\0"}}
    assert (tembory.store.undelivered().count, tembory.store.undelivered().has_webhook) == (0, True)


@pytest.mark.parametrize("everywhere", [False, True])
def test_an_outage_is_warned_of_once_and_polled_ever_more_rarely(everywhere, receiver, project, caplog):
    class Failing:
        """The database, but while it is down a call fails after a wait that is longer than a poll's."""

        embedded = None

        def __getattr__(self, name):
            if not is_down.is_set():
                return getattr(tembory.store.database, name)
            asked_at.append(time.monotonic())
            time.sleep(2 * courier.POLL_SECONDS)
            raise StoreUnavailable("Cannot reach the database.")

    def warnings():
        return [each for each in caplog.records if each.name == courier.__name__]

    tembory, is_down, asked_at = Tembory(), threading.Event(), []
    ask(tembory)
    is_down.set()
    settings = Tembory(projects={project: receiver.settings}).settings
    running = courier.Courier(Failing(), settings if everywhere else None)
    try:
        running.serve(project, settings)
        eventually(lambda: len(asked_at) >= 4)
        for failures, (earlier, later) in enumerate(pairwise(asked_at), 1):
            assert later - earlier >= 2**failures * courier.POLL_SECONDS
        assert len(warnings()) == 1

        is_down.clear()
        eventually(lambda: receiver.taken)
        running.wait()
        is_down.set()
        eventually(lambda: len(warnings()) == 2)
    finally:
        running.stop()
        running.wait()


def test_an_unknown_outcome_is_posted_once_even_if_its_worker_has_died(receiver):
    tembory = Tembory(**receiver.settings)
    guard = tembory.conversation("chat").guard
    guard.report(guard.claim("mail", {}).claim, error="Timed out", unknown=True)
    lost = guard.claim("book", {}, timeout_seconds=0.01).claim
    eventually(lambda: len(receiver.taken) == 2)
    guard.report(lost, unknown=True)
    tembory.store.deliver(None)
    assert [(each["type"], each["data"]["tool"], each["data"]["error"]) for each in receiver.taken] == [
        ("action.unknown", "mail", "Timed out"),
        ("action.unknown", "book", None),
    ]


@pytest.mark.parametrize(
    ("trouble", "said"),
    [(500, "answered 500"), (307, "redirects"), ("hang", "no answer within"), ("drip", "no answer within")],
)
def test_a_receiver_in_trouble_loses_no_notice(receiver, trouble, said):
    receiver.answer = getattr(receiver, str(trouble), trouble)
    tembory = Tembory(**receiver.settings, notice_timeout_seconds=0.2 if isinstance(trouble, str) else 60)
    ask(tembory)
    eventually(lambda: receiver.tries and said in (tembory.store.undelivered().last_error or ""))
    [finding] = [each for each in examine(tembory.store, tembory.settings) if each.check == "notices"]
    assert (finding.level, said in finding.message) == ("warning", True)
    receiver.answer = 200
    eventually(lambda: tembory.store.undelivered().count == 0)
    assert {(each["id"], each["path"]) for each in receiver.tries} == {(receiver.taken[0]["id"], "/notices")}


def test_a_hanging_receiver_holds_up_no_turn_and_no_transaction(receiver):
    receiver.answer = receiver.hang
    tembory = Tembory(**receiver.settings, notice_timeout_seconds=600)
    action = ask(tembory)
    eventually(lambda: receiver.tries)
    with tembory.conversation("chat").turn("Hello"):
        ask(tembory, "A-2")
    tembory.approve(action.id)
    assert (len(receiver.tries), tembory.store.undelivered().count) == (1, 2)
    assert tembory.conversation("chat").erase()  # It would wait for a lock on the notice.


def test_no_secret_reaches_the_log_or_the_database(receiver, database_url, caplog):
    caplog.set_level(logging.DEBUG, "tembory_nodes")
    receiver.answer = lambda handler: handler.wfile.write(f"{SECRET} {handler.path}\r\n\r\n".encode())
    tembory = Tembory(webhook_url=receiver.settings["webhook_url"] + "/T0K3NZ", webhook_secret=SECRET)

    def leaks(notice):
        raise RuntimeError(SECRET)

    with plugin("leaky", leaks):
        ask(tembory)
        eventually(lambda: "RuntimeError" in caplog.text and "HTTP" in caplog.text)
    for secret in (SECRET[6:], "T0K3NZ"):
        assert secret not in caplog.text + repr(tembory.settings)
        assert tables_holding(database_url, secret) == []


def test_each_receiver_gets_a_notice_once_however_the_others_fare(receiver):
    receiver.answer, got, tried, mended = 503, [], [], threading.Event()
    tembory = Tembory(**receiver.settings)

    async def works(notice):
        got.append(notice)

    def fails(notice):
        tried.append(notice.id)
        assert mended.is_set()

    with plugin("works", works), plugin("fails", fails):
        action = ask(tembory)
        eventually(lambda: got and len(receiver.tries) > 1)
        receiver.answer = 200
        eventually(lambda: receiver.taken and len(tried) > 1)
        eventually(
            lambda: tembory.store.undelivered().last_error == "The plugin 'fails' raised AssertionError."
        )
        mended.set()
        eventually(lambda: tembory.store.undelivered().count == 0)
    assert [(each.id, each.data["action"]) for each in got] == [(receiver.taken[0]["id"], action.id)]
    assert len(receiver.taken) == 1


def test_a_process_without_the_webhook_leaves_its_notices_to_others_who_share_them(receiver):
    got = []
    with plugin("works", lambda notice: got.append(notice)):
        asked = [ask(Tembory(), number, f"chat-{number % 3}").id for number in range(12)]
        eventually(lambda: len(got) == 12)
    forget_couriers()
    race(3, lambda _: Tembory(**receiver.settings).store.deliver(None))
    posted = [each["data"]["action"] for each in receiver.taken]
    assert sorted(posted) == sorted(asked)
    assert [id for id in posted if id in asked[::3]] == asked[::3]  # One conversation's, in their order.


def test_a_gateway_posts_for_projects_that_never_call_it_and_to_their_own_webhook(
    receiver, empty_database_url
):
    for name in ("shop", "bank"):
        ask(Tembory(empty_database_url, name))
    own = receiver.settings | {"webhook_url": receiver.settings["webhook_url"] + "/bank"}
    with serving(empty_database_url, projects={"bank": own}, **receiver.settings):
        eventually(lambda: len(receiver.taken) == 2)
    assert {each["project"]: each["path"] for each in receiver.tries} == {
        "shop": "/notices",
        "bank": "/notices/bank",
    }


@pytest.mark.usefixtures("ordinary_exit")
def test_a_short_script_ends_while_the_receiver_hangs_and_another_process_sends_its_notice(
    receiver, database_url
):
    receiver.answer = receiver.hang
    script = "import tembory_nodes as t; t.Tembory().conversation('c').guard.claim('pay', {}, policy={'approval': 1})"
    settings = receiver.settings | {"notice_timeout_seconds": "600"}
    variables = os.environ | {f"TEMBORY_{name.upper()}": value for name, value in settings.items()}
    subprocess.run([sys.executable, "-c", script], env=variables, check=True, timeout=100)
    receiver.answer = 200
    tembory = Tembory(**receiver.settings)
    assert tembory.store.undelivered().count == len(tembory.actions()) == 1
    time_is_up = "UPDATE tembory.notices SET tries = jsonb_set(tries, '{webhook,due_at}', to_jsonb(now()))"
    sql(database_url, f"{time_is_up} WHERE project = %s", tembory.project)
    assert eventually(lambda: receiver.taken)[0]["data"]["tool"] == "pay"


def test_a_dry_run_tells_nobody(receiver):
    with Tembory(**receiver.settings).scratch() as scratch:
        ask(scratch)
        scratch.store.deliver(None)
        assert (receiver.tries, scratch.store.undelivered().count) == ([], 0)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"webhook_url": "https://a.example/T0K3N"}, "Set both"),
        ({"projects": {"shop": {"webhook_secret": SECRET}}}, "Set both"),
        ({"webhook_url": "file:///T0K3N", "webhook_secret": SECRET}, "https://HOST/PATH"),
        ({"webhook_url": "https://a.example:T0K3N", "webhook_secret": SECRET}, "https://HOST/PATH"),
        ({"webhook_url": "https://a.example", "webhook_secret": "T0K3N"}, "openssl rand"),
    ],
)
def test_a_wrong_webhook_is_refused_without_being_shown(settings, said):
    message = str(refused("invalid_input", Tembory, **settings))
    assert said in message
    assert "T0K3N" not in message
    assert SECRET not in message


def test_a_handover_and_a_colleagues_reply_are_posted_and_an_agent_key_forges_no_reply(
    receiver, database_url
):
    tembory = Tembory(**receiver.settings)
    chat = tembory.conversation("chat")
    chat.handover_tool()("Wants a manager.")
    with serving(database_url) as gateway:
        agent = Tembory(gateway.url, api_key=gateway.keys.create(tembory.project)).conversation("chat")
        refused(
            "operator_key_required",
            people.append,
            agent._memory,
            "Forged",
            "staff",
            "Mara",
            None,
            notify=True,
        )
    people.append(chat._memory, "Take V-77.", "staff", "Mara", None, notify=True)
    eventually(lambda: len(receiver.taken) == 2)
    assert [(each["type"], each["data"]) for each in receiver.taken] == [
        ("handover.requested", {"reason": "Wants a manager."}),
        ("reply.written", {"author": "Mara", "text": "Take V-77.", "turn": "t1"}),
    ]
