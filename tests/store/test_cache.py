"""What a process keeps between reads must never show in what it reads."""

import gc
import random
import tracemalloc
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tembory_nodes import Tembory, ToolCall, Turn
from tembory_nodes.background.cache import Cache, shared_cache
from tests.support import eventually, fold_index, long_answer, shown, small_talk

WORDS = ["invoice", "parcel", "refund", "address", "Lisbon", "bicycle", "warranty", "Tuesday", "order-4471"]
QUERIES = [None, "refund for the bicycle", "the waranty of order-4471", "what did I say yesterday?"]


def talk(chat, seed, **fields):
    words = random.Random(seed)
    said = " ".join(words.choices(WORDS, k=6))
    call = ToolCall(
        name="lookup", arguments={"q": said}, result=long_answer(said, seed)[: words.choice([40, 2500])]
    )
    opening = words.choice(["", "From now on, always mention the "])
    chat.write(Turn(input=f"{opening}{said} {seed}.", output=f"Noted: {said}.", tools=[call], **fields))


def link_another(tembory, chat, seed):
    other = tembory.conversation(uuid4().hex, user="ana")
    talk(other, seed)
    chat.link(other.id)


def rewind(tembory, chat, seed):
    if last := chat.read(format="contract", consolidation="off", budget_chars=10**6).diagnostics["turns"]:
        chat.rewind(last[seed % len(last)])


def expire(tembory, chat, seed):
    tembory.configure(retention_seconds=3600)
    chat.read()
    tembory.configure(retention_seconds=None)


def erase_and_begin_again(tembory, chat, seed):
    count = len(list(chat.turns()))
    chat.erase()
    for number in range(count):  # The revision alone would not tell the two apart.
        talk(chat, seed + number)


def fail_over(tembory, chat, seed):
    """The new primary lacks the last turn, and gives its revision to another."""
    with psycopg.connect(tembory.store.database.url) as connection:
        [[id]] = connection.execute("SELECT tembory.id_of(%s, %s)", [tembory.project, chat.id])
        last = "SELECT revision FROM tembory.turns WHERE conversation_id = %s ORDER BY revision DESC LIMIT 1"
        for [revision] in connection.execute(last, [id]).fetchall():
            connection.execute("SELECT tembory.unindex_turns(%s, ARRAY[%s::integer])", [id, revision])
            for table in ("turns", "receipts"):
                lost = f"DELETE FROM tembory.{table} WHERE conversation_id = %s AND revision = %s"
                connection.execute(lost, [id, revision])
            undone = "UPDATE tembory.conversations SET revision = revision - 1, turn_count = turn_count - 1"
            connection.execute(f"{undone} WHERE id = %s", [id])
    talk(chat, seed + 1000)


YESTERDAY = datetime.now(UTC) - timedelta(1)
CHANGES = {
    "write": lambda tembory, chat, seed: talk(chat, seed),
    "write several": lambda tembory, chat, seed: [talk(chat, seed + n) for n in range(5)],
    "write an old turn": lambda tembory, chat, seed: talk(chat, seed, at=YESTERDAY),
    "another user speaks": lambda tembory, chat, seed: talk(chat, seed, user="ben"),
    "erase that user": lambda tembory, chat, seed: tembory.erase_user("ben"),
    "act": lambda tembory, chat, seed: chat.guard.run("book", {"slot": seed}, lambda _: f"B-{seed}"),
    "consolidate": lambda tembory, chat, seed: chat.consolidate(),
    "change the language": lambda tembory, chat, seed: tembory.configure(
        language=["none", "mixed"][seed % 2]
    ),
    "change the zone": lambda tembory, chat, seed: tembory.configure(
        timezone=["UTC", "Asia/Tokyo"][seed % 2]
    ),
    "fold the index": lambda tembory, chat, seed: talk(chat, seed) or fold_index(chat),
    "link": link_another,
    "rewind": rewind,
    "expire": expire,
    "erase": erase_and_begin_again,
    "nothing": lambda tembory, chat, seed: None,
}


def play(steps, format):
    """The changes come from a client that keeps nothing, as they would from another process."""
    project = f"test-{uuid4().hex[:12]}"
    plain = Tembory(project=project, max_cache_bytes=0)
    elsewhere = plain.conversation("chat", user="ana")
    cached = Tembory(project=project).conversation("chat", user="ana")
    for number in range(6):
        talk(elsewhere, number, at=YESTERDAY)
    for name, seed in [("write several", 50), *steps]:
        if seed % 2:  # The next read then ranks early, and counts on this turn.
            talk(cached, seed + 2000)
        (CHANGES | {"fail over": fail_over})[name](plain, elsewhere, seed)
        elsewhere.read(budget_chars=6000)
        for query in (QUERIES[seed % len(QUERIES)], QUERIES[1]):
            ours, theirs = (
                chat.read(query, format=format, budget_chars=6000, consolidation="off")
                for chat in (cached, elsewhere)
            )
            assert (ours.payload, ours.diagnostics) == (theirs.payload, theirs.diagnostics), name


@pytest.mark.parametrize("change", [*CHANGES, "fail over"])
def test_a_change_from_elsewhere_shows_in_the_next_read(project, change):
    play([("another user speaks", 90), ("act", 91), (change, 101), ("write", 102), (change, 104)], "openai")


@settings(max_examples=12)
@given(
    st.lists(st.tuples(st.sampled_from(list(CHANGES)), st.integers(100, 999)), min_size=4, max_size=10),
    st.sampled_from(["openai", "contract", "text"]),
)
def test_reads_are_the_same_with_and_without_the_cache(project, steps, format):
    play(steps, format)


def test_an_erasure_by_another_process_shows_at_once(chat, cli):
    chat.write(Turn(input="My locker code is 88231.", output="Noted."))
    small_talk(chat, 30)
    assert "88231" in shown(chat, "locker code")

    cli("conversations", "erase", chat.id, "--yes")
    small_talk(chat, 31, reading=False)

    assert "88231" not in shown(chat, "locker code")


def spoil(value):
    for child in list(value.values() if isinstance(value, dict) else value):
        if isinstance(child, dict | list):
            spoil(child)
    value.clear()


@pytest.mark.parametrize("format", ["openai", "anthropic", "langchain", "history", "contract"])
def test_changing_a_payload_does_not_change_the_next_one(chat, format):
    chat.guard.run("book", {"slot": {"at": ["09:30"]}}, lambda _: {"ref": ["B-7"]})
    for number in range(14):
        talk(chat, number)
        chat.read()
    first = chat.read("refund", format=format)
    before = repr(first.payload)

    spoil(first.payload)
    spoil(first.diagnostics)

    assert repr(chat.read("refund", format=format).payload) == before


def test_the_cache_stays_within_its_limit_however_many_conversations_are_read(project):
    limit = 1_500_003  # A size of its own gives this test a cache of its own.
    chats = [Tembory(max_cache_bytes=limit).conversation(f"chat-{number}") for number in range(30)]
    for number, chat in enumerate(chats):
        for turn in range(10):
            talk(chat, number * 10 + turn)
    chats[0].read("refund")

    tracemalloc.start()
    for chat in chats:
        chat.read("refund for the bicycle")
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    shared_cache(limit)._entries.clear()
    gc.collect()
    held -= tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()

    assert limit / 3 < held < limit


def test_an_idle_process_lets_go_of_what_it_kept():
    cache, text = Cache(1000, idle_seconds=0.05), ["erased since"]
    cache.put("chat", text, 10)
    holders = len(gc.get_referrers(text))

    eventually(lambda: len(gc.get_referrers(text)) < holders)

    assert cache.get("chat") is None
