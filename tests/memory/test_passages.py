import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tembory_nodes import ToolCall, Turn
from tembory_nodes.store.search.passages import WHOLE_CHARS, parts_of, passages_of, storable
from tembory_nodes.store.search.typos import halves, is_one_typo_apart, respellings
from tests import strategies
from tests.support import FORMATS, fold_index, long_answer, shown, small_talk

pieces = st.sampled_from(
    ["word ", "Stop. ", "\n", '{"a":', '"', "\\", "},", ",", "。", "x" * 170, "\0", "\ud800"]
)


@given(
    strategies.turns | st.builds(lambda parts: Turn(output="".join(parts * 9)), st.lists(pieces, max_size=60))
)
def test_passages_are_short_and_add_up_to_their_text(turn):
    for part in parts_of(turn):
        passages = part.passages()
        assert "".join(passage.text for passage in passages) == storable(part.text)
        assert all(0 < len(passage.text) <= WHOLE_CHARS for passage in passages)


@pytest.mark.parametrize(
    "sentence", ["It cost approx. 12.50 euros, e.g. for part {}. ", "第{}个包裹已经寄出了。", "{}. Do it\n"]
)
def test_prose_is_cut_between_sentences(sentence):
    sentences = [sentence.format(number % 9 + 1) for number in range(90)]
    passages = passages_of(Turn(output="".join(sentences)))
    assert len(passages) > 2
    assert all(passage.text.endswith(tuple(sentences)) for passage in passages)


@pytest.mark.parametrize("spell", [list, json.dumps])
def test_json_is_cut_between_records(spell):
    rows = [{"sku": f"S-{number}", "note": 'Said "no}, thanks". Call back, maybe.'} for number in range(40)]
    passages = passages_of(Turn(tools=[ToolCall(name="list", result=spell(rows))]))
    assert len(passages) > 2
    assert [row for passage in passages for row in json.loads(f"[{passage.text.strip('[], ')}]")] == rows


@given(
    st.text("abc", min_size=8, max_size=10), st.text("abc", max_size=2), st.integers(0, 9), st.integers(0, 2)
)
def test_both_ways_of_mending_a_typo_agree(word, inserted, place, dropped):
    other = word[:place] + inserted + word[place + dropped :]
    if len(other) >= 7:
        assert is_one_typo_apart(word, other) == (other in respellings(word))
    if is_one_typo_apart(word, other):
        start, end = halves(word)
        assert other.startswith(start) or other.endswith(end)


@pytest.mark.parametrize("format", FORMATS)
def test_long_answers_do_not_crowd_short_statements_out(chat, format):
    said = [f"For the wedding I paid {310 + number} euros to helper {number}." for number in range(10)]
    for number, text in enumerate(said):
        chat.write(Turn(input=text, output=long_answer("wedding", number)))
    small_talk(chat, 40)
    payload = json.dumps(
        chat.read("How much have I paid for the wedding?", format=format, budget_chars=8000).payload
    )
    assert [text for text in said if text not in payload] == []


@pytest.mark.parametrize("is_folded", [False, True])
def test_a_sentence_deep_in_a_long_answer_is_shown_whole_with_its_turn_date_and_speaker(chat, is_folded):
    sentence = (
        "After a long back and forth over the two broken shutters, the deposit was settled at 1,840 euros."
    )
    answer = f"{long_answer('move', 1)}\n{sentence}\n{long_answer('move', 2)}"
    chat.write(Turn(input="Sum it up", output=answer, at="2025-03-05T10:00:00Z"))
    small_talk(chat, 40)
    if is_folded:
        fold_index(chat)
    [entry] = chat.search("shutters deposit")
    assert (entry["turn"], entry["at"], entry["partial"]) == ("t1", "2025-03-05", True)
    assert sentence in entry["text"].partition("assistant: ")[2]
    assert all(piece.strip() in answer for piece in entry["text"].partition("assistant: ")[2].split("…"))
    assert sentence in shown(chat, "What was the deposit?", budget_chars=3000)


@pytest.mark.parametrize("is_folded", [False, True])
@pytest.mark.parametrize(
    "query",
    [
        "physiotherapsit",
        "Hpysiotherapist?",
        "physiotherpist",
        "physiottherapist",
        "kundigungsfrsit",
        "restaurent",
    ],
)
def test_one_typo_in_a_long_word_is_forgiven(tembory, chat, query, is_folded):
    chat.write(Turn(input="My physiotherapist asked about the Kündigungsfrist at the restaurant."))
    small_talk(chat, 20)
    if is_folded:
        fold_index(chat)
    assert [entry["turn"] for entry in chat.search(query)] == ["t1"]
    assert [result["turn"] for result in tembory.search(query)] == ["t1"]
    assert "t1" in chat.read(query, budget_chars=3000).diagnostics["evidence"]


def test_a_known_word_a_short_word_and_two_typos_are_not_mended(tembory, chat):
    for text in ("The contract is signed.", "The contact is Ana.", "My cat and my physiotherapist."):
        chat.write(Turn(input=text))
    for search in (chat.search, tembory.search):
        assert [entry["turn"] for entry in search("contract")] == ["t1"]
        assert search("cot") == search("fysioterapist") == []


@pytest.mark.parametrize(
    ("said", "query"),
    [
        ("여권을 호텔에 두고 왔어요", "여권"),
        ("我对虾过敏", "虾"),
        ("私の犬は鶏肉を食べられません。", "犬について教えて"),
        ("أريد حَجْز غرفة", "حجز"),
        ("Я потерял карту вчера", "карта"),
        ("मुझे किताब चाहिए", "किताब"),
    ],
)
def test_each_script_is_searched_in_its_own_way(tembory, chat, said, query):
    for text in ("alpha", said, "मेरा कुत्ता बीमार है"):
        chat.write(Turn(input=text, output="ok"))
    assert [entry["turn"] for entry in chat.search(query)] == ["t2"]
    assert [result["turn"] for result in tembory.search(query)] == ["t2"]
