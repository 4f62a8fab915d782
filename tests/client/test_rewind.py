import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tembory_nodes import Tembory, Turn
from tembory_nodes.store.types import FactChange, Summary, WindowRequest
from tests.support import TopicEmbedder, eventually, leases, refused, shown, small_talk, tables_holding


def say(chat, *texts):
    return [chat.write(Turn(input=text, output="Noted."), key=text).turn_id for text in texts]


def every_turn(chat):
    turns = chat._memory.store.turns(chat.id, with_set_aside=True)
    return [(stored.turn.input, stored.set_aside and stored.set_aside.by) for stored in turns]


def test_turns_leave_the_context_the_summary_the_statements_and_every_search(project):
    tembory = Tembory(embedder=TopicEmbedder(), embedding_space="test/topics/1")
    tembory.configure(budget_chars=4000)
    chat = tembory.conversation("trip", user="ana")
    say(chat, "My booking is LIS-4471.")
    [edited] = say(chat, "I always travel with my dog. Book Porto under POR-9912.")
    small_talk(chat, 30, reading=False)
    chat.consolidate()
    assert "POR-9912" in shown(chat)

    assert chat.rewind(edited, by="Mara") == 31

    seen = shown(chat, "Porto puppy") + shown(
        tembory.conversation("other", user="ana"), "Porto", recall="user"
    )
    assert "LIS-4471" in seen
    assert not any(word in seen for word in ("Porto", "POR-9912", "dog", "chatter"))
    assert tembory.search("Porto") == []
    assert [turn.input for turn in chat.turns()] == ["My booking is LIS-4471."]
    assert every_turn(chat)[1] == ("I always travel with my dog. Book Porto under POR-9912.", "Mara")


def test_an_extractive_summary_keeps_what_it_had_of_a_long_conversation(chat):
    say(chat, "My booking is LIS-4471.")
    for number in range(220):
        chat.write(Turn(input=f"Some chatter on the weather, round {number}. " * 4))
    chat.consolidate()
    chat.rewind("t221")
    assert "LIS-4471" in "".join(chat.read(format="contract").payload["summary"])


def test_facts_are_as_before_those_turns_except_the_explicit_ones(chat):
    say(chat, "I live in Lisbon. Call me back.", "No, in Porto. Never mind the call.")
    changes = [
        FactChange("fact", "city", "Lisbon", "user", 1),
        FactChange("pending", "call", "Call back", "user", 1),
        FactChange("fact", "city", "Porto", "user", 2),
        FactChange("fact", "mood", "hurried", "inferred", 2),
        FactChange("pending", "call", None, "user", 2),
    ]
    store = chat._memory.store
    assert store.save_summary(
        chat.id, store.load(chat.id, WindowRequest()).id, Summary(2, text="Lives in Porto."), changes
    )
    chat.facts.set("plan", "gold")

    chat.rewind("t2")

    assert (chat.facts.current(), chat.pending.current()) == (
        {"city": "Lisbon", "plan": "gold"},
        {"call": "Call back"},
    )
    assert "Porto" not in shown(chat)


def test_an_action_stays_done_and_the_key_is_free(chat):
    effects = []

    def answer():
        with chat.turn("Book 09:30", key="m1") as turn:
            turn.guard.run("book", {"slot": "09:30"}, lambda claim: effects.append(1) or "B-7")
            turn.output = "Booked."
        return turn

    answer()
    chat.rewind(chat.turn_id("m1"))
    assert chat.turn_id("m1") is None
    assert 'book with {"slot":"09:30"}: done' in shown(chat)
    assert (answer().receipt.turn_id, effects) == ("t2", [1])


def test_the_same_rewind_again_leaves_the_newer_turns(chat):
    say(chat, "a", "b")
    chat.rewind("t2")
    say(chat, "c")
    assert (chat.rewind("t2"), every_turn(chat)) == (0, [("a", None), ("b", "operator"), ("c", None)])


def test_a_running_turn_ends_first_and_goes_too(chat, tembory, database_url):
    say(chat, "a")
    running = chat.open_turn("b")
    refused("conversation_busy", chat.rewind, "t1", wait_seconds=0)
    with ThreadPoolExecutor() as pool:
        rewinding = pool.submit(chat.rewind, "t1")
        eventually(lambda: leases(database_url, tembory.project) == 2)
        running.finish()
    assert (rewinding.result(), list(chat.turns())) == (2, [])


def test_mistakes_are_named_and_change_nothing(chat, tembory):
    refused("not_found", chat.rewind, "t1")
    assert tembory.conversations() == []
    say(chat, "a")
    refused("no_turn", chat.rewind, "t2")
    for wrong in ("t0", "last", None, -1, 10**20):
        refused("invalid_input", chat.rewind, wrong)
    with chat.turn("b"):
        refused("invalid_input", chat.rewind, "t1")
    chat.pause()
    assert (chat.rewind(2), every_turn(chat)) == (1, [("a", None), ("b", "operator")])


def test_export_import_and_link_keep_what_is_set_aside_there(chat, tembory):
    say(chat, "a", "b")
    before = chat.export()
    chat.consolidate()
    chat.rewind("t2", by="Mara")
    exported, expected = json.loads(json.dumps(chat.export())), [("a", None), ("b", "Mara")]
    copy = Tembory(project=f"{tembory.project}-copy")

    assert [copy.restore(one) for one in (exported, exported, before)] == [2, 0, 0]

    restored = copy.conversation(chat.id)
    assert (every_turn(restored), say(restored, "b")) == (expected, ["t3"])
    say(other := tembory.conversation("other"), "z")
    other.link(chat.id)
    assert every_turn(other) == [("z", None), *expected]


@pytest.mark.parametrize("way", ["conversation", "user", "retention"])
def test_erasure_and_retention_reach_what_is_set_aside(tembory, database_url, way):
    ana, ben = (tembory.conversation("group", user=name) for name in ("ana", "ben"))
    say(ben, "Hello")
    say(ana, secret := f"{tembory.project}!")
    ana.rewind("t1")
    [part] = tembory.export(user="ana")
    assert [one["turn"]["input"] for one in part["set_aside"]] == [secret]
    assert tables_holding(database_url, secret) == ["set_aside"]

    if way == "retention":
        tembory.configure(retention_seconds=0.001)
        tembory.store.maintain()
    else:
        ana.erase() if way == "conversation" else tembory.erase_user("ana")

    assert tables_holding(database_url, secret) == []
    assert every_turn(ben) == ([("Hello", "operator")] if way == "user" else [])


@settings(max_examples=25)
@given(st.lists(st.sampled_from(["write", "write", "consolidate"]) | st.integers(0, 5), max_size=14))
def test_any_history_reads_like_one_that_never_had_those_turns(tembory, steps):
    (chat := tembory.conversation("any")).erase()
    kept, dropped = [], []
    for number, step in enumerate(steps):
        if step == "write":
            kept.append((*say(chat, text := f"Order ORD-{7700 + number}"), text))
        elif step == "consolidate":
            chat.consolidate()
        elif step < len(kept):
            assert chat.rewind(kept[step][0]) == len(kept) - step
            kept, dropped = kept[:step], dropped + kept[step:]
    context = shown(chat, "Order ORD")
    assert all(text in context for _, text in kept)
    assert not any(text[-8:] in context for _, text in dropped)
    assert len(every_turn(chat)) == len(kept) + len(dropped)


def test_messages_that_wait_for_an_answer_stay(chat):
    say(chat, "a")
    chat.open_turn("b", merge_seconds=0.01).release()
    assert (chat.rewind("t1"), chat.open_turn("c", merge_seconds=0.01).input) == (1, "b\nc")
