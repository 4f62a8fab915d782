import io
import wave

import pytest

from tests.chat.documents.support import attach, read, refusal


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_a_guessed_encoding_is_named_to_the_user_and_the_model(encoding):
    document = attach("Item,Price\nTea,£250.00\n".encode(encoding), "a.csv")
    assert document.text.splitlines()[-1].startswith("[Uncertain: letters and signs, as the encoding")
    assert document.unread[0].startswith("Uncertain in a.csv: letters and signs, as the encoding")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_utf8_and_a_bom_are_no_guess(encoding):
    assert read("BMW, tea: £250.00".encode(encoding)) == ("BMW, tea: £250.00", ())


@pytest.mark.parametrize("start", ["", "date,amount\n" * 50], ids=["first", "late"])
def test_japanese_in_seven_bits_is_read(start):
    written = start + "請求書です。合計250円\n" * 30
    assert read(written.encode("iso2022_jp"))[0].startswith(written)


def test_a_sound_is_not_taken_for_utf16():
    with wave.open(buffer := io.BytesIO(), "w") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(b"\1\2" * 8000)
    assert "is a sound recording (.wav)" in str(refusal(buffer.getvalue()))
