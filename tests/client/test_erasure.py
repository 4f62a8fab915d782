"""Erasure against work that is under way."""

import time

import pytest

from tembory_nodes import Tembory, ToolCall, Turn
from tembory_nodes.client import OpenTurn
from tembory_nodes.testing import ScriptedModel
from tests.memory.test_consolidation import summarize
from tests.support import TopicEmbedder, refused, shown, tables_holding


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
            refused("no_action", turn.guard.report, claim, word)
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
    assert not waiting._ask()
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
    running.state = running.read().payload
    running.save()

    tembory.erase_user(word)
    running.save()
    assert holding() == []
    running.finish()
    assert [turn.input for turn in otto.turns()] == ["And this"]
    assert 'for the message "Book it"' in shown(otto)
