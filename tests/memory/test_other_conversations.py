"""Recall across a user's conversations, and search across a project."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given

from tembory_nodes import Tembory, ToolCall, Turn, run_node
from tembory_nodes.store.archive import Archive
from tests import strategies
from tests.support import FORMATS, TopicEmbedder, booking, fold_index, long_answer, refused, shown, small_talk

QUESTION = "What is the code of my locker?"


@pytest.fixture
def whatsapp(tembory):
    chat = tembory.conversation("wa:12025550143", user="kim")
    chat.write(Turn(input="My locker has the code 4471.", output="Saved."))
    chat.write(Turn(input="I am allergic to nuts."))
    tembory.conversation("wa:12025550199", user="lee").write(
        Turn(input="My locker has the code 9902. I am vegan.")
    )
    return chat


@pytest.mark.parametrize("format", FORMATS)
def test_it_is_opt_in_marked_and_only_the_users_own(tembory, whatsapp, format):
    web = tembory.conversation("web", user="kim")
    assert "4471" not in json.dumps(web.read(QUESTION, format=format).payload)
    context = web.read(QUESTION, format=format, recall="user")
    text = json.dumps(context.payload)
    assert [word for word in ("4471", "nuts", "9902", "vegan") if word in text] == ["4471", "nuts"]
    assert "conversation" in text
    assert context.diagnostics["evidence"] == ["wa:12025550143/t1"]


def test_it_reaches_folded_turns_typos_and_vectors_but_no_other_project(project, whatsapp):
    client = Tembory(embedder=TopicEmbedder(), embedding_space="test/topics/1")
    whatsapp.write(Turn(input="We got a puppy."))
    whatsapp.write(Turn(input="See my physiotherapist."))
    small_talk(whatsapp, 9)
    fold_index(whatsapp)
    client.reindex()
    assert "puppy" in shown(client.conversation("web", user="kim"), "dog", recall="user")
    assert "physiotherapist" in shown(
        Tembory().conversation("web", user="kim"), "fhysiotherapist", recall="user"
    )
    assert (
        shown(Tembory(project=f"{project}-2").conversation("web", user="kim"), QUESTION, recall="user") == ""
    )


@pytest.mark.parametrize(
    ("name", "earlier"),
    [
        ("room", [Turn(input="Hi", user="lee")]),
        ("room", [Turn(input="Hi", user="lee"), Turn(input="Hi", user="kim")]),
        ("room", [Turn(input="Hi", user="kim", metadata={"speaker": "Kim"})]),
        ("wa:120363025246125486@g.us", []),
        ("tg:-1001234", []),
    ],
)
def test_a_private_chat_never_reaches_a_group(tembory, whatsapp, name, earlier):
    for turn in earlier:
        tembory.conversation(name).write(turn)
    text = shown(tembory.conversation(name, user="kim"), QUESTION, recall="user")
    assert "4471" not in text
    assert "nuts" not in text


def test_nor_a_group_that_only_its_webhook_names(whatsapp):
    item = {
        "id": "1" * 18,
        "channel_id": "2" * 18,
        "guild_id": "3" * 18,
        "author": {"id": "4" * 18, "username": "kim"},
    }
    parameters = {"recall": "user", "userId": "kim", "query": QUESTION, "conversationId": "somewhere"}
    in_group, in_private = run_node("temboryAgentMemoryV2", parameters, [item, {}])["default"]
    assert "4471" not in json.dumps(in_group)
    assert "4471" in json.dumps(in_private)


def test_from_a_group_come_only_the_users_own_messages(tembory):
    tembory.conversation("room", user="lee").write(Turn(input="My locker is 9902. Never phone me."))
    tembory.conversation("room", user="kim").write(
        Turn(input="My locker is 4471.", output="Lee's locker is 9902.")
    )
    text = shown(tembory.conversation("web", user="kim"), QUESTION, recall="user")
    assert [word for word in ("4471", "9902", "phone") if word in text] == ["4471"]


def test_a_group_stays_one_through_an_erasure_and_an_import(tembory, project, whatsapp):
    tembory.conversation("room", user="lee").write(Turn(input="Hi"))
    tembory.conversation("room", user="kim").write(
        Turn(input="Which locker?", output="Lee's locker is 9902.")
    )
    tembory.erase_user("lee")
    copy = Tembory(project=f"{project}-copy")
    for exported in tembory.export():
        copy.restore(exported)
    assert "4471" not in shown(copy.conversation("room", user="kim"), QUESTION, recall="user")
    assert "9902" not in shown(copy.conversation("web", user="kim"), QUESTION, recall="user")


def test_what_has_expired_or_was_erased_is_neither_recalled_nor_found(tembory, whatsapp):
    web, old = tembory.conversation("web", user="kim"), datetime.now(UTC) - timedelta(days=9)
    tembory.conversation("mail", user="kim").write(
        Turn(input="My old locker was 1200. Call me Kimmy.", at=old)
    )
    assert "Kimmy" in shown(web, QUESTION, recall="user")
    tembory.configure(retention_seconds=86_400)
    whatsapp.erase()
    text = shown(web, QUESTION, recall="user")
    assert [word for word in ("1200", "Kimmy", "4471", "nuts") if word in text] == []
    assert [result["conversation"] for result in tembory.search("locker")] == ["wa:12025550199"]


def test_it_needs_a_user(chat):
    assert "user=" in str(refused("invalid_input", chat.read, "Hi", recall="user"))
    refused("invalid_input", chat.read, "Hi", recall="project")


def test_an_agent_remembers_and_forgets_in_the_users_scope(tembory, chat):
    *_, remember, forget = tembory.conversation("one", user="kim").tools()
    remember("size", "38", scope="user")
    remember("basket", "two shirts")
    assert tembory.conversation("two", user="kim").facts.current() == {"size": "38"}
    forget("size")
    assert tembory.conversation("two", user="kim").facts.current() == {}
    refused("tool_failed", chat.tools()[2], "size", "38", scope="user")


@pytest.fixture(scope="module")
def shop(database_url):
    tembory = Tembory(database_url, "project-search")
    start = datetime(2025, 1, 1, tzinfo=UTC)
    for chat in range(30):
        turns = {
            str(n): Turn(
                input=f"Where is ORD-{17000 + 40 * chat + n}?", user=f"u{chat}", at=start + timedelta(chat, n)
            )
            for n in range(40)
        }
        tembory.restore(Archive.of(f"chat-{chat}", turns).to_json())
    rows = [{"sku": f"SKU-{number:05}", "note": "in stock"} for number in range(9000)]
    call = ToolCall(name="parts", result=rows)
    tembory.conversation("long").write(Turn(input="Refund it", output=long_answer("refund", 1), tools=[call]))
    Tembory(database_url, "project-search-2").conversation("other").write(Turn(input="Where is ORD-17077?"))
    return tembory


@pytest.mark.parametrize("query", ["ORD-17077", "ord 17077", "17077", "#ORD-17077."])
def test_an_order_number_is_found_in_its_project_alone(shop, query):
    found = {
        "conversation": "chat-1",
        "turn": "t38",
        "at": "2025-01-02T00:00:37+00:00",
        "text": "user: Where is ORD-17077?",
    }
    assert shop.search(query, limit=1) == [found]
    assert " " in query or shop.search(query) == [found]


def test_turns_with_every_word_lead_and_those_with_some_follow(shop):
    assert shop.search("ORD-99999") == []
    assert shop.search("cancel the order ORD-17077")[0]["text"] == "user: Where is ORD-17077?"
    first, *_ = shop.search("refund SKU-08123")
    assert first["conversation"] == "long"
    assert "SKU-08123" in first["text"]
    assert len(first["text"]) < 1500


def test_of_very_many_matches_the_newest_come_first_and_a_user_narrows_them(shop):
    assert [(each["conversation"], each["turn"]) for each in shop.search("ord", limit=2)] == [
        ("chat-29", "t40"),
        ("chat-29", "t39"),
    ]
    assert {each["conversation"] for each in shop.search("ord", user="u3", limit=100)} == {"chat-3"}
    assert shop.search("ORD-17077", user="u3") == []


@given(strategies.long_texts)
def test_any_query_is_plain_text(shop, query):
    assert len(shop.search(f"{query} ' \\ & | ! <-> :*", limit=3)) <= 3


@pytest.mark.parametrize("arguments", [(None,), ("a", None, 0), ("a", None, 1001), ("a", " ")])
def test_a_bad_search_is_refused(shop, arguments):
    refused("invalid_input", shop.search, *arguments)


def test_the_command_searches_the_project(cli, chat):
    chat.write(booking(ref="B-7731"))
    assert "test-chat  t1" in cli("conversations", "search", "b-7731").stdout
    assert json.loads(cli("conversations", "search", "b-7731", "--json").stdout) == Tembory().search("b-7731")
    assert cli("conversations", "search", "nothing").stdout == "No turn matches.\n"
