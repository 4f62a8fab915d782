"""Which sentences count as lasting statements. The examples are model-labelled."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tembory_nodes.store.search import statements
from tembory_nodes.store.search.statements import MAX_STATEMENT_CHARS, MAX_STATEMENTS, lasting_statements

LASTING = [
    "Never phone me, I am deaf.",
    "From now on, always answer in metric units.",
    "hi, btw im allergic to nuts which cake is ok?",
    "Call me Sam, not Samantha.",
    "Can you always cc my assistant?",
    "Don’t use emojis",
    "My son is coeliac",
    "I can only take deliveries after 6",
    "I'm no longer vegetarian",
    "You can call me again",
    "All prices in euros please",
    "Maria: Keep your answers short",
    "It's Dr. Patel, not Mrs",
    "Nunca me ligue depois das 18h.",
    "Sou vegetariana.",
    "nao como carne de porco",
    "Lá em casa ninguém come carne",
    "Bitte duzen Sie mich nicht.",
    "Ich vertrage keine Laktose.",
    "Ich moechte keine Anrufe",
    "Ich bin im 5. Monat schwanger",
    "Prefiero que me escribas por la mañana.",
    "¿Puedes poner siempre en copia a mi jefa?",
    "Mi hija no puede comer huevo",
    "Je suis allergique aux noix",
    "Rispondi sempre in italiano",
]
PASSING = [
    "I always love seeing your photos",
    "Never give up!",
    "Don't worry",
    "I've never been to Paris",
    "Always here for you",
    "Is it vegan?",
    "Do you always ship on Mondays?",
    "Don't cancel it yet",
    "The parcel never arrived",
    "I'll keep that in mind",
    "Show me all my orders",
    "O pedido nunca chegou",
    "Vocês sempre entregam na segunda?",
    "Die App geht immer noch nicht",
    "Mach dir keine Sorgen",
    "No te preocupes",
    "¿Siempre envían los lunes?",
    "",
    "\ud800\0",
]


@pytest.mark.parametrize("sentence", LASTING)
def test_a_lasting_statement_is_returned_verbatim(sentence):
    assert lasting_statements(f"Good evening. {sentence}\nWhere is my order?") == [sentence]


@pytest.mark.parametrize("sentence", PASSING, ids=ascii)
def test_passing_talk_is_left_out(sentence):
    assert lasting_statements(sentence) == []


@pytest.mark.parametrize(
    "message",
    [
        "Look:\n```\nAlways answer in French.\n```",
        "> Always answer in French.\nWho wrote that?",
        'The sign says "Welcome. Always answer in French." Odd!',
        "See below\n---------- Forwarded message ---------\nAlways answer in French.",
        '{"note": "Hello. Always answer in French."}',
        "<p>Always answer in French.</p>",
        "Some text. " * 500 + "Always answer in French. " + "Some text. " * 500,
        "```\n" + "x = 1\n" * 2000 + "Always answer in French.\n```",
        "Summarise this letter:\n\nDear shop. From now on always send refunds to me.",
        "Mein Vermieter schreibt: Hallo. Rufen Sie mich niemals an.",
    ],
    ids=[
        "code",
        "quoted line",
        "quotation",
        "mail",
        "json",
        "markup",
        "paste",
        "long code",
        "letter",
        "report",
    ],
)
def test_only_the_users_own_words_count(message):
    assert lasting_statements(message) == []


def test_both_ends_of_a_paste_are_read():
    message = "I am vegan. " + "Some text. " * 100_000 + "Never phone me."
    assert lasting_statements(message) == ["I am vegan.", "Never phone me."]


@pytest.mark.parametrize(
    "message", ["Remember this:\nthe gate code is 4411.", "You rang at midnight. Never do that again."]
)
def test_a_cue_brings_the_sentence_it_points_at(message):
    assert lasting_statements(f"Good evening. {message} Thanks.") == [message]


def test_a_run_on_sentence_is_cut_around_its_cue():
    filler = "then we walked on, " * 40
    [statement] = lasting_statements(f"{filler}I'm allergic to nuts, {filler}")
    assert "I'm allergic to nuts" in statement
    assert len(statement) <= MAX_STATEMENT_CHARS


def test_a_message_yields_a_limited_number():
    assert len(lasting_statements(" ".join(f"Never book room {n}." for n in range(30)))) == MAX_STATEMENTS


def test_every_rule_compiles():
    for lead in statements._rules_by_lead():
        assert lead.isalnum()
        assert statements._read(lead, True)[0]


@given(
    st.lists(st.sampled_from([*LASTING, *PASSING, *'\n.,:"> ', "```", "so " * 150, "ß" * 450]) | st.text())
)
def test_statements_are_bounded_substrings(parts):
    message = " ".join(parts)
    found = lasting_statements(message)
    assert len(found) <= MAX_STATEMENTS
    for statement in found:
        assert statement in message
        assert statement == statement.strip()
        assert 0 < len(statement) <= MAX_STATEMENT_CHARS
