"""Messages that come close together. The quiet period is long, and ends when a test moves the messages back in time."""

import json
import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tembory_nodes import Tembory, Turn
from tembory_nodes.client import OpenTurn
from tembory_nodes.contract.turns import Attachment
from tests.support import eventually, fall_quiet, leases, race, refused, sql, tables_holding


def deliver(chat, text, key=None, merge_seconds=60):
    with chat.turn(text, key=key or text, merge_seconds=merge_seconds) as turn:
        if turn.should_answer:
            turn.output = f"Re: {turn.input}"
    return turn


def inbox(chat):
    return [(message.turn.input, message.status) for message in chat._memory.store.inbox(chat.id)]


def log(chat):
    return [(turn.input, turn.status) for turn in chat.turns()]


@pytest.fixture
def send(chat):
    """Starts a delivery, and returns its future once the message is in the inbox."""
    with ThreadPoolExecutor() as pool:

        def send(text, chat=chat, deliver=deliver):
            delivery = pool.submit(deliver, chat, text)
            eventually(lambda: delivery.done() or any(said == text for said, _ in inbox(chat)))
            return delivery

        yield send
        fall_quiet(chat)


def test_a_burst_is_one_turn_and_each_of_its_messages_a_duplicate_afterwards(chat, send):
    first, second, third = map(send, "abc")
    assert (first.result().merged, second.result().merged, third.done()) == (True, True, False)
    refused("merged_turn", first.result().finish)

    fall_quiet(chat)

    assert (third.result().input, log(chat), inbox(chat)) == ("a\nb\nc", [("a\nb\nc", "completed")], [])
    for text, seconds in zip("abc", (60, None, 60), strict=True):
        again = deliver(chat, text, merge_seconds=seconds)
        assert (again.duplicate, again.output) == (True, "Re: a\nb\nc")


def test_processes_that_race_and_redeliver_answer_each_message_once(chat):
    def work(number):
        turns = [
            deliver(Tembory().conversation(chat.id), f"m{(number + step) % 9}", None, 0.03)
            for step in range(9)
        ]
        return [turn.input for turn in turns if turn.should_answer]

    answered = [text for texts in race(4, work) for text in texts]

    assert sorted("\n".join(answered).split()) == [f"m{number}" for number in range(9)]
    assert (sorted(log(chat)), inbox(chat)) == (sorted((text, "completed") for text in answered), [])


def test_a_sender_who_never_pauses_is_answered_after_five_quiet_periods(chat, send, database_url):
    send("a")
    last = send("b")
    first = "body ->> 'input' = 'a' AND conversation_id = tembory.id_of(%s, %s)"
    back = f"UPDATE tembory.inbox SET at = at - interval '301 s' WHERE {first}"
    sql(database_url, back, chat._memory.settings.project, chat.id)
    assert last.result(30).input == "a\nb"


def test_what_comes_during_an_answer_is_the_next_burst(chat, send):
    with chat.turn("a", merge_seconds=0.01) as running:
        _, last = send("b"), send("c")
        fall_quiet(chat)
        running.output = "Re: a"
    assert "Re: a" in str(last.result().context.payload)
    assert log(chat) == [("a", "completed"), ("b\nc", "completed")]


def test_the_members_of_a_group_each_have_their_own(tembory, send):
    ana, ben = (tembory.conversation("test-chat", user=name) for name in ("ana", "ben"))
    sent = [send("a1", ana), send("b1", ben), send("a2", ana)]
    fall_quiet(ana)
    assert [one.result().should_answer for one in sent] == [False, True, True]
    assert [(turn.user, turn.input) for turn in ana.turns()] == [("ana", "a1\na2"), ("ben", "b1")]


def test_a_burst_never_outgrows_a_turn(project, send):
    small = Tembory(max_turn_bytes=4000).conversation("test-chat")
    sent = [send(letter * 800, small) for letter in "abc"]
    fall_quiet(small)
    assert [one.result().should_answer for one in sent] == [False, True, True]
    refused("limit_exceeded", deliver, small, "d" * 5000)
    assert inbox(small) == []


def killed_while_answering(chat, send):
    def answer():
        with Tembory(lease_seconds=1).conversation(chat.id).turn("b", key="b", merge_seconds=60):
            os.kill(os.getpid(), signal.SIGKILL)

    first = send("a")
    (process := multiprocessing.get_context("fork").Process(target=answer)).start()
    assert first.result().merged
    fall_quiet(chat)
    process.join()


@pytest.mark.parametrize("redelivered", "ab")
def test_after_a_kill_any_redelivery_answers_the_whole_burst(chat, send, redelivered):
    killed_while_answering(chat, send)
    assert deliver(chat, redelivered).input == "a\nb"
    assert (log(chat), inbox(chat)) == ([("a\nb", "completed")], [])


def test_after_a_kill_the_senders_next_message_brings_the_burst_along(chat, send):
    killed_while_answering(chat, send)
    eventually(lambda: inbox(chat) == [("a", "abandoned"), ("b", "abandoned")])
    assert deliver(chat, "c", merge_seconds=0.01).input == "a\nb\nc"
    assert log(chat) == [("a\nb\nc", "completed")]


def test_after_a_kill_any_other_turn_stores_the_burst_as_failed(chat, send):
    killed_while_answering(chat, send)
    assert "a\\nb" in str(deliver(chat, "c", merge_seconds=None).context.payload)
    assert log(chat) == [("a\nb", "failed"), ("c", "completed")]
    assert deliver(chat, "b").input == "a\nb"


def test_a_burst_that_fails_is_retried_whole_and_spoils_no_later_message(chat, send):
    def failing(chat, text):
        with chat.turn(text, key=text, merge_seconds=60):
            raise RuntimeError("The model is down.")

    send("a")
    last = send("b", deliver=failing)
    fall_quiet(chat)
    assert last.exception()

    assert deliver(chat, "c", merge_seconds=0.01).input == "c"
    assert deliver(chat, "b").input == "a\nb"
    assert (log(chat), inbox(chat)) == ([("a\nb", "failed"), ("c", "completed"), ("a\nb", "completed")], [])


def test_a_pause_during_the_wait_stores_the_burst_unanswered(chat, send):
    _, last = send("a"), send("b")
    chat.pause()
    fall_quiet(chat)
    assert last.result().paused
    assert deliver(chat, "c").paused  # At once.
    assert [(turn.role, turn.input) for turn in chat.turns()] == [("user", "a\nb"), ("user", "c")]
    assert deliver(chat, "a").duplicate


def test_documents_join_and_what_waits_is_redacted(chat, send, pin, database_url):
    def with_document(chat, text):
        turn = OpenTurn(chat._memory, f"{text} {pin}", text, merge_seconds=60)
        turn.attachments.append(Attachment(name=text, text=pin))
        turn.open(0)
        return turn

    with ThreadPoolExecutor() as pool:
        for count, text in enumerate("ab", start=1):
            last = pool.submit(with_document, chat, text)
            eventually(lambda count=count: len(inbox(chat)) == count)
        assert tables_holding(database_url, pin) == []
        fall_quiet(chat)
    turn = last.result()
    turn.release()
    assert (turn.input, [one.name for one in turn.attachments]) == (f"a [hidden]\nb {pin}", ["a", "b"])


def test_an_erasure_ends_every_delivery_of_a_burst(tembory, send, database_url):
    ana, secret = tembory.conversation("test-chat", user="ana"), f"{tembory.project}!"
    tembory.conversation("test-chat", user="ben").write(Turn(input="Hi"))
    send(f"a {secret}", ana)
    last = send(f"b {secret}", ana)
    tembory.erase_user("ana")
    assert last.exception().code == "erased"
    assert (tables_holding(database_url, secret), leases(database_url, tembory.project)) == ([], 0)


def test_an_export_has_the_keys_of_a_burst_and_the_messages_that_wait(chat, tembory, send):
    _, last = send("a"), send("b")
    fall_quiet(chat)
    last.result()
    send("c")
    copy = Tembory(project=f"{tembory.project}-copy")
    exported = json.loads(json.dumps(chat.export()))

    assert (copy.restore(exported), copy.restore(exported)) == (1, 0)

    restored = copy.conversation(chat.id)
    assert [deliver(restored, text).duplicate for text in "ab"] == [True, True]
    assert deliver(restored, "d", merge_seconds=0.01).input == "c\nd"


def test_retention_takes_a_message_that_nobody_answered(chat, tembory):
    chat.open_turn("a", merge_seconds=0.01).release()
    assert inbox(chat) == [("a", "abandoned")]
    tembory.configure(retention_seconds=0.05)
    eventually(lambda: inbox(chat) == [])


@pytest.mark.parametrize("seconds", [-1, 1500, "1.5", True, float("nan")])
def test_a_wrong_quiet_period_is_named(chat, seconds):
    assert "merge_seconds" in str(refused("invalid_input", chat.turn, "Hi", merge_seconds=seconds))


def test_a_colleagues_reply_comes_after_the_messages_that_nobody_answered(chat):
    chat.open_turn("a", merge_seconds=0.01).release()
    chat.append("Sorry, I am looking.", author="Mara")
    assert [turn.input or turn.author for turn in chat.turns()] == ["a", "Mara"]


def test_a_message_that_was_answered_alone_leaves_the_burst_that_its_redelivery_began(chat, send):
    alone = chat.open_turn("a", key="a")
    _, last = send("a"), send("b")
    alone.finish()
    fall_quiet(chat)
    assert (last.result().input, inbox(chat)) == ("b", [])
