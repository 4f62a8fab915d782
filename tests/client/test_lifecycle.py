import json
from datetime import UTC, datetime, timedelta

import pytest

from tembory_nodes import Tembory, ToolCall, ToolPolicy, Turn
from tembory_nodes.testing import ScriptedModel
from tests.memory.test_consolidation import statement, summarize
from tests.support import (
    FORMATS,
    TopicEmbedder,
    booking,
    fold_index,
    refused,
    shown,
    small_talk,
    sql,
    tables_holding,
)

DAY = 86_400
WORD = "zqxmarkzq"
FOR_EVER = ToolPolicy(window_seconds=None)


def days_ago(days):
    return datetime.now(UTC) - timedelta(days=days)


def client_of(url, project="default"):
    return Tembory(url, project, embedder=TopicEmbedder(), embedding_space="test/topics/1")


@pytest.fixture
def client(empty_database_url):
    return client_of(empty_database_url)


def fill(chat, at=None):
    """Puts WORD in a turn, folded and fresh search terms, a statement, a summary, an inferred fact and an action."""
    call = ToolCall(name="pay", arguments={"note": WORD}, result=WORD)
    chat.guard.report(chat.guard.claim("pay", call.arguments, at=at).claim, WORD, at=at)
    chat.write(Turn(input=f"My puppy is {WORD}. Call me {WORD}.", tools=[call], at=at), key=f"{WORD}-key")
    small_talk(chat, 129, reading=False)
    chat.write(Turn(input="Bye"))
    fold_index(chat)
    chat.write(Turn(input=f"Again {WORD}", at=at))
    fact = statement("pet", WORD, "t1", WORD)
    with ScriptedModel(lambda request: summarize(request, f"The pet is {WORD}.", facts=[fact])) as model:
        chat.consolidate(summary_model=model.preset())


def vector_count(url):
    return sql(url, "SELECT count(DISTINCT revision) FROM tembory.vectors")[0][0]


def test_export_then_import_gives_equal_turns_actions_facts_and_context(
    client, empty_database_url, database_url, project
):
    chat = client.conversation("chat", user="u1")
    fill(chat)
    chat.facts.set("pet", "Rex")
    chat.facts.set("plan", "gold", scope="user")
    chat.pending.set("call", "Call back")
    chat.guard.claim("refund", {"order": 1}, policy=ToolPolicy(approval=True))
    chat.guard.report(chat.guard.claim("mail", {"x": float("inf")}).claim, unknown=True)
    chat.write(booking(output="\0\ud800"))
    chat.link("alias")

    other = client_of(database_url, project)
    lines = [json.dumps(record) for record in client.export()]
    assert [other.restore(json.loads(line)) for line in lines * 2] == [133, 0]
    copy = other.conversation("alias", user="u1")
    assert list(copy.turns()) == list(chat.turns())
    assert other.actions() == client.actions()
    assert copy.facts.history("pet") == chat.facts.history("pet")
    for format in FORMATS:
        assert copy.read("dog round 7", format=format) == chat.read("dog round 7", format=format)
    assert copy.guard.run("pay", {"note": WORD}, pytest.fail).result == WORD
    refused("key_reused", copy.write, booking(), key=f"{WORD}-key")
    assert other.reindex() == 0


def test_a_broken_export_stores_nothing(tembory, chat):
    chat.write(booking())
    chat.write(Turn(input="x" * 5000))
    exported = chat.export() | {"conversation": "copy"}
    refused("limit_exceeded", Tembory(max_turn_bytes=1000).restore, exported)
    assert "format" in str(
        refused("invalid_input", tembory.restore, exported | {"format": "tembory-export/9"})
    )
    assert [info.id for info in tembory.conversations()] == [chat.id]


def test_after_an_erasure_no_table_holds_the_text(client, empty_database_url):
    chat, other = client.conversation("chat", user="u1"), client.conversation("other")
    fill(chat)
    chat.facts.set("name", WORD, scope="user")
    client.store.put_record("note", "key", WORD, 60, chat.id)
    other.write(booking())
    holding = [
        "actions",
        "facts",
        "passages",
        "postings",
        "records",
        "segments",
        "statements",
        "summaries",
        "turns",
    ]
    assert tables_holding(empty_database_url, WORD) == holding
    assert (chat.erase(), chat.erase()) == (True, False)
    assert tables_holding(empty_database_url, WORD) == []
    assert vector_count(empty_database_url) == len(list(other.turns())) == 1


def test_erasing_a_user_takes_their_part_of_a_shared_conversation_only(client, empty_database_url):
    leaver = f"user-{WORD}"
    fill(client.conversation("group", user=leaver))
    client.conversation("private", user=leaver).facts.set("name", WORD, scope="user")
    group = client.conversation("group", user="stayer")
    group.write(booking())
    exported = list(client.export(user=leaver))
    assert {record["conversation"] for record in exported} == {"group", "private"}
    assert "B-7" not in json.dumps(exported)

    assert client.erase_user(leaver) == 2
    assert tables_holding(empty_database_url, WORD) == []
    assert [turn.user for turn in group.turns()] == ["stayer"]
    assert "B-7" in shown(group)


def test_what_has_expired_leaves_at_once_and_the_guard_stays_armed(client, empty_database_url):
    chat = client.conversation("chat")
    fill(chat, at=days_ago(40))
    chat.facts.set("plan", "gold")
    chat.guard.report(chat.guard.claim("mail", {"to": "kim"}, at=days_ago(40)).claim, unknown=True)
    client.configure(retention_seconds=30 * DAY)

    context = chat.read(f"{WORD} dog", format="text")
    assert WORD not in context.payload
    assert "plan: gold" in context.payload
    assert "outcome unknown" in context.payload
    assert len(context.diagnostics["consolidation"]["acknowledged"]) == 130
    assert tables_holding(empty_database_url, WORD) == []
    assert vector_count(empty_database_url) == len(list(chat.turns())) == 130
    assert chat.search("round 7")[0]["turn"] == "t9"
    assert chat.guard.run("pay", {"note": WORD}, pytest.fail, policy=FOR_EVER).action.expired
    with chat.turn("Redelivered", key=f"{WORD}-key") as turn:
        assert (turn.duplicate, turn.output) == (True, "")
    assert chat.write(booking()).revision == 133


def test_maintenance_reaches_idle_conversations_and_the_default_keeps_everything(client, empty_database_url):
    kept = client_of(empty_database_url, "kept").conversation("chat")
    kept.write(booking(at=days_ago(9000)))
    client.conversation("idle").write(Turn(input=WORD, at=days_ago(2)))
    client.configure(retention_seconds=DAY)
    assert tables_holding(empty_database_url, WORD)
    assert client.store.maintain() == 1
    assert tables_holding(empty_database_url, WORD) == []
    assert len(list(kept.turns())) == 1


def test_two_ids_of_one_contact_can_be_linked_later(tembory):
    phone, lid = tembory.conversation("wa:phone"), tembory.conversation("wa:lid")
    phone.write(Turn(input="By phone"))
    lid.write(booking(), key="m1")
    lid.facts.set("name", "Kim")
    lid.guard.run("refund", {}, lambda claim: "F-1")
    with lid.turn("Busy"):
        refused("conversation_busy", phone.link, lid.id)
    phone.link(lid.id)
    phone.link(lid.id)
    assert [turn.input for turn in lid.turns()] == ["By phone", "Book 09:30", "Busy"]
    assert lid.write(booking(), key="m1").conversation == phone.id
    assert phone.guard.run("refund", {}, pytest.fail).result == "F-1"
    assert (phone.facts.current(), phone.search("B-7")[0]["turn"]) == ({"name": "Kim"}, "t2")
    assert [(info.id, info.aliases) for info in tembory.conversations()] == [(phone.id, [lid.id])]


def test_a_scratch_project_leaves_nothing(client, empty_database_url):
    with client.scratch() as scratch:
        scratch.conversation("chat").write(Turn(input=WORD))
        assert client.conversations() == []
    assert tables_holding(empty_database_url, WORD) == tables_holding(empty_database_url, "scratch") == []
