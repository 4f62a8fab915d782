"""Erasure against work that is under way."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import psycopg
import pytest

from tembory_nodes import Tembory, ToolCall, Turn, run_node
from tembory_nodes.background import bridge
from tembory_nodes.client import OpenTurn
from tembory_nodes.testing import ScriptedModel
from tests.memory.test_consolidation import summarize
from tests.support import TopicEmbedder, eventually, refused, shown, sql, tables_holding


@pytest.fixture
def word(project):
    """In the conversation's id, the user's name and all that is said."""
    return f"zq{project[-12:]}"


@pytest.fixture
def hers(tembory, word):
    return tembory.conversation(f"chat-{word}", user=f"user-{word}")


@pytest.fixture(params=["conversation", "user"])
def erase(request, tembory, hers):
    return hers.erase if request.param == "conversation" else lambda: tembory.erase_user(hers.user)


@pytest.fixture
def holding(database_url, word):
    return lambda: tables_holding(database_url, word)


def test_nothing_that_an_erased_turn_goes_on_to_do_is_stored(hers, erase, word, holding):
    def answer():
        with hers.turn(word, key="m1") as turn:
            claim = turn.guard.claim("pay", {"note": word}).claim
            assert erase()
            refused("erased", turn.guard.report, claim, word)
            for guard in (turn.guard, hers.guard):
                refused("erased", guard.run, "mail", {"note": word}, pytest.fail)
            refused("erased", hers.facts.set, "name", word, scope="user")
            refused("erased", hers.tools()[2], "name", word)
            refused("erased", hers.write, Turn(input=word))
            refused("erased", hers.resume_turn, turn.ticket())
            assert turn.read().payload == []

    refused("erased", answer)
    assert holding() == []
    with hers.turn("Hello again", key="m1") as turn:
        hers.facts.set("name", "Kim")
    assert turn.receipt.revision == 1


def test_a_turn_that_waits_or_is_retried_by_its_holder_ends_too(hers, word, holding):
    hers.open_turn(word, key="m1", holder="run-1")
    waiting = OpenTurn(hers._memory, word)
    assert not waiting._ask_for_lease()
    hers.erase()
    refused("erased", waiting.open, 5)
    refused("erased", hers.open_turn, word, key="m1", holder="run-1")
    assert holding() == []


def test_work_that_outlives_its_turn_is_not_taken_for_erased(chat):
    with chat.turn("Hello") as turn:
        turn.finish()
        assert chat.guard.run("mail", {}, lambda claim: "sent").status == "ran"
        chat.facts.set("name", "Kim")


@pytest.mark.parametrize("begins_again", [False, True])
def test_a_consolidation_under_way_stores_nothing(hers, erase, word, holding, begins_again):
    def slowly(request):
        erase()
        if begins_again:
            hers.write(Turn(input="Hello again"))
        return summarize(request, f"The passport is {word}.")

    hers.write(Turn(input=word))
    with ScriptedModel(slowly) as model:
        refused("erased", hers.read, consolidation="always", summary_model=model.preset())
    assert word not in shown(hers)
    assert begins_again or holding() == []


def test_a_write_that_waits_for_its_embedding_stores_nothing(hers, erase, word, holding):
    class Slow(TopicEmbedder):
        def embed_documents(self, texts):
            time.sleep(0.5)  # An erasure at the very start of a write counts as before it.
            erase()
            return super().embed_documents(texts)

    client = Tembory(embedder=Slow(), embedding_space="test/topics/1")
    refused("erased", client.conversation(hers.id, user=hers.user).write, Turn(input=word))
    assert holding() == []
    hers.write(Turn(input=word))
    refused("erased", client.reindex)


def test_a_turn_in_an_erased_scratch_project_stores_nothing(tembory, word, holding):
    with tembory.scratch() as scratch:
        turn = scratch.conversation(word).open_turn(word)
    refused("erased", turn.finish)
    assert holding() == []


def test_erasing_a_user_takes_her_facts_from_a_shared_conversation_and_nobody_elses(tembory, word, holding):
    ines, otto = (tembory.conversation("group", user=user) for user in (word, "otto"))
    ines.facts.set("phone", word)
    ines.write(Turn(input="Hello"))
    otto.facts.set("seat", "aisle")
    otto.facts.set("diet", "vegan", scope="user")
    [exported] = tembory.export(user=word)
    assert [fact["key"] for fact in exported["facts"]] == ["phone"]
    tembory.conversation("renamed").link("group")

    assert tembory.erase_user(word) == 1
    assert (otto.facts.current(), holding()) == ({"seat": "aisle", "diet": "vegan"}, [])


def test_the_others_open_turns_go_on_without_her_words(tembory, word, holding):
    tembory.conversation("group", user=word).write(Turn(input=word))
    otto = tembory.conversation("group", user="otto")
    paused, running = (OpenTurn(otto._memory, text, draft=text) for text in ("Book it", "And this"))
    paused.open(5)
    paused.tools = [ToolCall(name="book")]
    paused.suspend()
    running.open(5)
    running.quotes = running.read().payload
    running.save()

    tembory.erase_user(word)
    running.save()
    assert holding() == []
    running.finish()
    assert [turn.input for turn in otto.turns()] == ["And this"]
    assert 'for the message "Book it"' in shown(otto)


def test_a_conversation_is_erased_from_what_its_users_other_open_turns_have_recalled(tembory, word, holding):
    erased = tembory.conversation("mail", user="otto")
    erased.write(Turn(input=f"My locker code is {word}"))
    turns = [
        OpenTurn(tembory.conversation(name, user="otto")._memory, "My locker code?", draft=name)
        for name in ("failed", "suspended", "running")
    ]
    for turn in turns:
        turn.open(5)
        turn.quotes = turn.read(recall="user").payload
        turn.save()
    failed, suspended, running = turns
    failed.fail("The client left.")
    suspended.suspend()
    assert "drafts" in holding()

    erased.erase()
    running.save()

    assert holding() == []
    running.finish()


def test_a_first_turn_that_opens_during_an_erasure_recalls_nothing_of_it(
    tembory, database_url, project, word, holding
):
    tembory.conversation("mail", user="otto").write(Turn(input=f"My locker code is {word}"))
    turn = OpenTurn(tembory.conversation("new", user="otto")._memory, "My locker code?", draft="new")

    def recall_and_save():
        turn.open(5)
        turn.quotes = turn.read(recall="user").payload
        turn.suspend()

    waits = "SELECT 1 FROM pg_stat_activity WHERE %s = ANY (pg_blocking_pids(pid))"
    with ThreadPoolExecutor() as pool, psycopg.connect(database_url) as erasing:
        erasing.execute("SELECT tembory.erase_conversation(%s, 'mail')", [project])
        opening = pool.submit(recall_and_save)
        eventually(lambda: opening.done() or sql(database_url, waits, erasing.info.backend_pid))

    opening.result()
    assert holding() == []


@pytest.mark.parametrize("gone_by_then", ["its turn was rewound", "the lease was lost"])
def test_recalled_words_are_erased_however_little_still_points_to_them(tembory, word, holding, gone_by_then):
    erased, other = tembory.conversation("mail", user="otto"), tembory.conversation("chat", user="otto")
    erased.write(Turn(input=f"My locker code is {word}"))
    turn = OpenTurn(other._memory, "My locker code?", draft="one")
    turn.open(5, keep_alive=False)
    turn.quotes = turn.read(recall="user").payload
    turn.save()
    if gone_by_then == "its turn was rewound":
        erased.rewind("t1")
    else:
        other._memory.store.release_turn(other.id, turn._lease.token)

    erased.erase()
    turn.suspend()

    assert holding() == []


def test_erasing_a_user_reaches_her_first_open_turn_and_frees_a_shared_conversation(
    tembory, hers, word, holding
):
    otto = tembory.conversation("group", user="otto")
    otto.write(Turn(input="Hello all"))
    turns = [chat.open_turn(word) for chat in (hers, tembory.conversation("group", user=hers.user))]
    assert tembory.erase_user(hers.user) == 2
    for turn in turns:
        refused("erased", turn.finish)
    assert holding() == []
    assert otto.open_turn("Still here", wait_seconds=0).finish().revision == 2


def test_a_read_stores_no_id(tembory, word, holding):
    client = Tembory(embedder=TopicEmbedder(), embedding_space="test/topics/1")
    client.conversation("earlier", user="ines").write(Turn(input="I have a puppy"))
    assert "puppy" in shown(client.conversation(word, user="ines"), "dog", recall="user")
    assert holding() == []


def test_a_repeat_that_is_answered_during_an_erasure_stores_no_id(hers, word, holding, monkeypatch):
    turn = hers.open_turn(word)
    turn.guard.run("pay", {}, lambda claim: "paid")
    store = hers._memory.store
    ask = store._one

    def erasing_first(query, **parameters):
        if query == "record_call":
            hers.erase()
        return ask(query, **parameters)

    monkeypatch.setattr(store, "_one", erasing_first)
    assert turn.guard.run("pay", {}, pytest.fail).status == "repeat"
    assert holding() == []


def test_a_slow_chat_call_ends_with_its_user_and_another_users_goes_on(tembory, hers, erase, word, holding):
    tembory.conversation(hers.id, user=hers.user).write(Turn(input=word))
    release = threading.Event()
    with ScriptedModel(lambda request: release.wait(60) and "Noted.") as model:

        def ask(conversation, user, text, item=None):
            asked = {
                "preset": model.preset(),
                "text": text,
                "conversationId": conversation,
                "memory": {"user": user},
            }
            outlets = run_node(
                "temboryAiChat", asked | {"dataVariable": "ai", "inProgressAfter": 0}, [item or {}]
            )
            return next(items[0]["json"] for items in outlets.values() if items)

        calls = [(hers.id, hers.user, word), ("other", "otto", "Hello")]
        items = [ask(*call) for call in calls]
        eventually(lambda: len(model.requests) == 2)
        erase()
        release.set()
        eventually(lambda: not bridge._needed_before_exit)
        gone, answered = (ask(*call, item)["ai"] for call, item in zip(calls, items, strict=True))
    assert (gone["error"]["code"], answered["text"], holding()) == ("unknown_handle", "Noted.", [])


def test_an_erasure_at_any_moment_of_a_turn_leaves_nothing(hers, erase, word, holding):
    def work(reached, step):
        with hers.turn(word) as turn:
            for number in count():
                if number == step:
                    reached.set()
                turn.guard.run("pay", {"note": word, "n": number % 2}, lambda claim: word)
                hers.facts.set("name", f"{word} {number}", scope="user")

    with ThreadPoolExecutor(1) as pool:
        for number in range(20):
            working = pool.submit(work, reached := threading.Event(), number % 4)
            assert reached.wait(60)
            erase()
            assert working.exception(60).code == "erased"
            assert hers._memory.store.conversation(hers.id) is None
    assert holding() == []


def test_a_call_that_waits_for_a_connection_still_ends_with_an_earlier_erasure(chat):
    is_taken, booked = threading.Event(), []

    def occupy(session):
        is_taken.set()
        time.sleep(1)

    with Tembory(pool_size=1) as narrow, ThreadPoolExecutor() as pool:
        own = narrow.conversation(chat.id)
        own.write(Turn(input="Hello"))
        guard = own.guard.within("m1")
        time.sleep(0.3)
        chat.erase()
        pool.submit(own._memory.store.database.run, occupy)
        assert is_taken.wait(30)
        refused("erased", guard.run, "book", {"slot": "9"}, booked.append)
    assert booked == []
