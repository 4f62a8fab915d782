import io
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tembory_nodes.contract.files import decode, is_code_page, open_text

ENGLISH = "The parcel left our depot on Monday.\r\n"
CODE_PAGES = [
    ("cp1252", "Können Sie mir die Größe nennen? Ich zahle 12 €."),
    ("cp1252", "Bonjour, le colis a été livré à l'hôtel."),
    ("cp1254", "Randevumu değiştirmek istiyorum, çünkü yarın çalışıyorum."),
    ("cp1251", "Здравствуйте, где мой заказ?"),
    ("koi8-r", "Здравствуйте, где мой заказ?"),
]


@given(
    st.sampled_from(["", "BMW ", "<meta charset=windows-1251>", "\x1b[32m", "a +AGE- ", ENGLISH * 10_000]),
    st.text(st.characters(min_codepoint=0x80, exclude_categories=["Cs"], exclude_characters="\ufeff")),
    st.integers(0, 300),
)
def test_utf8_is_never_misread_however_few_and_late_its_accents_are(start, accents, spaces):
    written = start + " " * spaces + accents + ENGLISH
    text = open_text(io.BytesIO(written.encode()))
    assert (text.read(), is_code_page(text)) == (written, False)


@pytest.mark.parametrize("size", ["utf-16", "utf-32"])
@pytest.mark.parametrize("order", ["", "-le", "-be"])
@pytest.mark.parametrize(
    "written", [ENGLISH, "Здравствуйте, где мой заказ? 😀", ENGLISH * 100 + "é"], ids=range(3)
)
def test_utf16_and_utf32_read_with_and_without_a_bom(size, order, written):
    assert decode(written.encode(size + order)) == written


@pytest.mark.parametrize("start", ["", ENGLISH * 10_000], ids=["short", "late in a large file"])
@pytest.mark.parametrize(("encoding", "written"), CODE_PAGES, ids=range(len(CODE_PAGES)))
def test_a_code_page_is_found(start, encoding, written):
    text = open_text(io.BytesIO((start + written).encode(encoding)))
    assert (text.read().removeprefix(start), is_code_page(text)) == (written, True)


def test_the_detector_is_loaded_only_to_read_a_file(tmp_path, monkeypatch):
    monkeypatch.delenv("TEMBORY_CONFIG")
    script = "import sys; from tembory_nodes import Tembory; Tembory(); assert 'chardet' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
