from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tembory_nodes.store.terms import MAX_QUERY_TERMS, analyzer, fold, query_terms, words
from tembory_nodes.store.types import Language

# The script's own language, or `none` where the pair needs no stemming; what was said; the query.
FOUND = [
    ("mixed", "여권을 호텔에 두고 왔어요", "여권"),
    ("mixed", "제 강아지는 땅콩을 못 먹어요.", "강아지가"),
    ("mixed", "고양이가 아파요", "고양이"),
    ("mixed", "집에서는 조용해요", "집"),
    ("mixed", "못 먹어요", "먹으면"),
    ("mixed", "호텔예약을 취소했습니다", "예약"),
    ("none", "iPhone을 샀어요", "iphone"),
    ("none", "我对虾过敏", "虾"),
    ("none", "我对虾过敏", "我能吃虾吗"),
    ("none", "私の犬はアレルギーで鶏肉を食べられません。", "犬について教えて"),
    ("none", "私はかにが好きです", "かに"),
    ("none", "ｱﾚﾙｷﾞｰ", "アレルギー"),
    ("none", "ｶﾞｽ", "ガス"),
    ("arabic", "أريد حَجْز غرفة", "حجز"),
    ("none", "حجـــز", "حجز"),
    ("none", "أحمد", "احمد"),
    ("none", "مستشفى", "مستشفي"),
    ("arabic", "الغرفة", "غرفه"),
    ("arabic", "غرفتي", "غرفة"),
    ("arabic", "والحجز", "للحجز"),
    ("arabic", "بحجز", "الحجز"),
    ("arabic", "الإلغاء", "إلغاء"),
    ("arabic", "کتاب\u200cها", "كتاب"),
    ("none", "٤٤١٧ ۱۲", "4417"),
    ("none", "४४१७", "๔๔๑๗"),
    ("none", "שָׁלוֹם", "שלום"),
    ("mixed", "ובמלון", "המלון"),
    ("mixed", "מלונות", "מלון"),
    ("russian", "Я потерял карту вчера", "карта"),
    ("russian", "Мне нужен красный", "красная"),
    ("russian", "КРАСНЫИ\u0306", "красная"),
    ("russian", "музей", "музея"),
    ("none", "ребёнок", "ребенок"),
    ("russian", "у готелі", "готель"),
    ("russian", "Київ", "КИЇВ"),
    ("russian", "мої bookings", "booking"),
    ("greek", "ο λογαριασμός", "ΛΟΓΑΡΙΑΣΜΟΥ"),
    ("hindi", "मुझे किताबें चाहिए", "किताब"),
    ("none", "ज़रूरत", "जरूरत"),
    ("tamil", "புத்தகங்கள்", "புத்தகம்"),
    ("none", "আমার কুকুর অসুস্থ", "কুকুর"),
    ("none", "ฉันแพ้กุ้งมาก", "กุ้ง"),
    ("none", "ฉันแพ้ปูมาก", "ปู"),
    ("none", "ຂ້ອຍມັກກິນເຂົ້າ", "ເຂົ້າ"),
    ("none", "ខ្ញុំមានឆ្កែមួយ", "ឆ្កែ"),
    ("none", "ကျွန်တော်စာအုပ်ဖတ်တယ်", "စာအုပ်"),
    ("turkish", "ISPARTA kapı", "ısparta"),
    ("turkish", "İstanbul", "istanbul"),
    ("turkish", "KAPI", "kapı"),
    ("german", "Rech\u00adnung", "Rechnung"),
    ("none", "pass\u200bport", "pass\u2060port"),
    ("spanish", "facturas", "factura"),
    ("spanish", "pedidos", "pedido"),
    ("spanish", "habitaciones", "habitación"),
    ("spanish", "luces", "luz"),
]
NOT_FOUND = [
    ("mixed", "여권을 두고 왔습니다", "가방을 샀습니다"),
    ("mixed", "사과", "사는"),
    ("mixed", "iPhone을", "iPad을"),
    ("none", "我的猫在这里", "我的狗是什么"),
    ("none", "私の猫について話します", "私の犬について教えてください"),
    ("none", "ガス", "カス"),
    ("arabic", "أنا في الفندق", "هل هو في المطار"),
    ("mixed", "המלון", "הספר"),
    ("russian", "Я не был на работе", "я не на море"),
    ("hindi", "मेरा कुत्ता बीमार है", "किताब"),
    ("hindi", "मेरा कुत्ता बीमार है", "मेरा घर कहाँ है"),
    ("tamil", "புத்தகம்", "பத்து"),
    ("none", "আমার কুকুর", "কাক"),
    ("none", "ฉันแพ้ปูมาก", "ป่า"),
    ("none", "กุ้ง", "กุ้ย"),
]


def terms(text, language="mixed"):
    return list(analyzer(language).terms(text))


def finds(said, query, language):
    return bool(set(terms(said, language)) & set(query_terms(query, language)))


@pytest.mark.parametrize(("own", "said", "query"), FOUND)
def test_forms_of_a_word_meet_whatever_the_setting(own, said, query):
    # A Latin word follows the setting, so English promises nothing for Spanish.
    for language in {"mixed", own} if own == "spanish" else {"mixed", "english", own}:
        assert finds(said, query, language), language


@pytest.mark.parametrize(("own", "said", "query"), NOT_FOUND)
def test_other_words_and_grammar_do_not_meet(own, said, query):
    for language in ("mixed", "english", own):
        assert not finds(said, query, language), language


def test_the_setting_decides_for_latin_words():
    assert finds("chevaux карту", "cheval", "french")
    assert finds("kartımı", "kart", "turkish")
    assert finds("kızlar", "kız", "turkish")


def test_none_stems_no_script():
    text = "bookings карту الحجز המלון 여권을 किताबें"
    assert terms(text, "none") == text.split()


def test_spanish_stop_words_spare_other_languages_and_identifiers():
    assert terms("el cuando usted") == []
    assert all(terms(word) for word in ("son", "sin", "con", "los", "hay", "Ella", "y"))
    assert terms("EL-204") == ["el-204", "el", "204"]


@pytest.mark.parametrize("text", ["订单ORD-72291-X的状态", "ORD-72291-X를", "เลขที่ORD-72291-Xครับ"])
def test_an_identifier_is_whole_without_spaces_around_it(text):
    assert "ord-72291-x" in terms(text)


def test_a_chinese_query_puts_pairs_before_their_characters():
    assert query_terms("北京酒店", "mixed") == ["北京", "京酒", "酒店", "北", "京", "酒", "店"]


def test_a_long_chinese_query_keeps_its_identifier_and_pairs_up_to_its_end():
    chosen = query_terms("".join(map(chr, range(0x6C00, 0x6D00))) + "酒店 4417", "mixed")
    assert len(chosen) == MAX_QUERY_TERMS
    assert {"4417", "酒店"} <= set(chosen)
    assert all(len(term) > 1 for term in chosen)


def test_word_lists_are_folded():
    for name, value in vars(words).items():
        if name.startswith("_") and not name.startswith("__"):
            assert fold(value) == value, name


LANGUAGES = st.sampled_from(get_args(Language))
ALPHABET = sorted({*"".join(said for _, said, _ in FOUND), *"\\'\"@-.\0\ud800\u0306\u0345\u200d\u3099ﷺ"})
TEXTS = st.text(st.sampled_from(ALPHABET) | st.characters(exclude_categories=()), max_size=200) | st.builds(
    str.__mul__, st.text(ALPHABET, max_size=3), st.integers(1, 100)
)


@given(TEXTS, LANGUAGES)
def test_terms_are_safe_to_store_and_a_query_asks_only_for_such_terms(text, language):
    stored, asked = terms(text, language), query_terms(text, language)
    for term in stored:
        assert 0 < len(term) <= 64
        assert not term.startswith("@")
        assert not any(char in "'\"\\\0" or char.isspace() or "\ud800" <= char <= "\udfff" for char in term)
    assert len(set(asked)) == len(asked) <= MAX_QUERY_TERMS
    assert set(asked) <= set(stored)


@given(TEXTS, LANGUAGES)
def test_folding_is_idempotent_and_changes_no_term(text, language):
    folded = fold(text)
    assert fold(folded) == folded
    if "\\" not in folded:  # JSON escapes are read before folding, and their case matters.
        assert terms(folded, language) == terms(text, language)
