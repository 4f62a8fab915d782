from datetime import UTC, datetime

import psycopg
import pytest
from hypothesis import given

from tembory_nodes import Tembory, ToolCall, Turn
from tembory_nodes.store.archive import Archive
from tembory_nodes.store.terms import query_terms
from tests import strategies
from tests.support import fold_index, shown, small_talk, sql

FIRST_TURNS = [
    Turn(
        input="Where is it?",
        tools=[ToolCall(name="find", result={"order": "ORD-72291-X", "note": "a\nfragile"})],
    ),
    Turn(input="Write to kim.lee+shop@example.com about it"),
    Turn(input="As informações das reservas de São João estão erradas"),
    Turn(input="Die Rechnungen für die Häuser in der Hauptstraße fehlen"),
    Turn(input="I live in Porto", at=datetime(2024, 3, 9, tzinfo=UTC)),
    Turn(input="我想预订北京的酒店"),
    Turn(input="I paid for the children, CPF 123.456.789-09"),
]


def conversation_of(tembory, name, length):
    chatter = (
        Turn(input=f"Where is order {n}? Any update on it?", output=f"Mail shop{n}@example.com.")
        for n in range(length)
    )
    turns = {str(place): turn for place, turn in enumerate([*FIRST_TURNS, *chatter])}
    tembory.restore(Archive.of(name, turns).to_json())
    chat = tembory.conversation(name)
    chat.read()
    return chat


@pytest.fixture(scope="module")
def long_chat(database_url):
    return conversation_of(Tembory(database_url, "recall"), "long", 10_000)


@pytest.mark.parametrize(
    ("query", "turn"),
    [
        ("Any update on order ORD-72291-X?", "t1"),
        ("72291", "t1"),
        ("what was fragile?", "t1"),
        ("Did you mail KIM.LEE+shop@example.com?", "t2"),
        ("informacao da reserva de sao joao", "t3"),
        ("Rechnung Haus Hauptstrasse", "t4"),
        ("what did I say on 9 March 2024?", "t5"),
        ("o que eu disse em março de 2024?", "t5"),
        ("北京酒店", "t6"),
        ("Did I pay?", "t7"),
        ("12345678909", "t7"),
    ],
)
def test_the_first_turns_are_found_after_ten_thousand_more(long_chat, query, turn):
    assert long_chat.search(query)[0]["turn"] == turn
    assert turn in long_chat.read(query, budget_chars=8000).diagnostics["evidence"]


def test_a_corrected_fact_is_current_even_when_evidence_quotes_the_old_one(long_chat):
    long_chat.facts.set("city", "Porto")
    long_chat.facts.set("city", "Braga")
    head, _, evidence = shown(long_chat, "Do I live in Porto?").partition("Recalled turns (possibly outdated")
    assert "- city: Braga" in head
    assert "I live in Porto" in evidence


def test_a_read_touches_about_as_many_rows_in_a_long_conversation_as_in_a_short_one(long_chat, database_url):
    conversation_of(Tembory(database_url, "recall"), "short", 400)
    fetched = {}
    for name in ("short", "long"):
        with psycopg.connect(database_url) as connection:
            connection.execute(
                "SELECT tembory.load_window('recall', %s, NULL, NULL, NULL, false, NULL)", [name]
            )
            rows = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables"
            fetched[name] = int(connection.execute(rows).fetchone()[0])
    assert 0 < fetched["long"] <= 1.2 * fetched["short"]


@given(strategies.long_texts)
def test_any_query_is_plain_text(long_chat, query):
    assert long_chat.read(query, budget_chars=2000).diagnostics["payload_chars"] <= 2000


@pytest.mark.parametrize(
    "query", ["", "the of and", "?!…", "a & b | !c <-> :* ( ' \\", "'; DROP TABLE turns; --"]
)
def test_a_query_of_stop_words_or_operators_finds_nothing_and_is_no_error(long_chat, query):
    assert long_chat.read(query).diagnostics["evidence"] == []


def test_an_identifier_is_found_deep_in_a_huge_result(chat):
    rows = [{"sku": f"SKU-{number:06}", "name": f"part {number}"} for number in range(20_000)]
    chat.write(Turn(input="List the parts", tools=[ToolCall(name="parts", result=rows)]))
    small_talk(chat, 30)
    [entry] = [
        e for e in chat.read("Is SKU-017345 in?", format="contract").payload["evidence"] if e["turn"] == "t1"
    ]
    assert "SKU-017345" in entry["text"]
    assert entry["partial"]


def test_evidence_repeats_neither_itself_nor_a_shown_turn_and_counts_what_it_omits(chat):
    for number in range(200):
        chat.write(Turn(input="The very same parcel" if number % 2 else f"Parcel number {number} " * 9))
    context = chat.read("parcel", format="text", budget_chars=4000)
    assert context.diagnostics["evidence"]
    assert "The very same parcel" not in context.payload.partition("Recalled turns")[2]
    assert not set(context.diagnostics["evidence"]) & set(context.diagnostics["turns"])
    assert context.diagnostics["omitted"]["evidence"] > 0


def test_a_new_language_rebuilds_the_search_terms(tembory, chat, database_url):
    chat.write(Turn(input="Les chevaux mangeaient"))
    chat.write(Turn(input="Bonjour"))
    fold_index(chat)
    small_talk(chat, 30, reading=False)
    assert chat.search("cheval") == []
    tembory.configure(language="french")
    assert chat.search("cheval")[0]["turn"] == "t1"
    chat.write(Turn(input="Deux journaux"))
    assert chat.search("journal")[0]["turn"] == "t33"
    assert sql(database_url, "SELECT language FROM tembory.projects WHERE name = %s", tembory.project) == [
        ("french",)
    ]


def test_stored_terms_stay_as_they_are():
    text = "Bookings informações Häuser B-7 kim@example.com"
    assert query_terms(text, "mixed") == [
        "book",
        "inform",
        "haus",
        "b-7",
        "b",
        "7",
        "kim@example.com",
        "kim",
        "exampl",
    ]
