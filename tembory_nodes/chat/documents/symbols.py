"""The characters of symbol fonts, which files store as letters or as private code points."""

import re
from string import ascii_letters

from tembory_nodes.chat.documents.marks import tick

PRIVATE = re.compile("[\uf020-\uf0ff]")

_BOX, _CROSSED = tick(False), tick(True)
_FONTS = {
    "symbol": {
        **{ord(same): same for same in " !#%&()+,./0123456789:;<=>?[]_{|}"},
        **dict(
            zip(map(ord, ascii_letters), "αβχδεφγηιϕκλμνοπθρστυϖωξψζΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ", strict=True)
        ),
        **dict(enumerate("€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…", 0xA0)),
        **dict(enumerate("⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊〈®©™∑", 0xC4)),
        **{0x22: "∀", 0x24: "∃", 0x2A: "∗", 0x2D: "−", 0x40: "≅", 0x7E: "∼", 0xF2: "∫"},
    },
    "wingdings": {
        **dict.fromkeys((0x6F, 0x70, 0x71, 0x72, 0xA8), _BOX),
        **dict.fromkeys((0x78, 0xFD), _CROSSED),
        **dict.fromkeys((0x76, 0x9F, 0xA7, 0xD8), "•"),
        **dict(enumerate("←→↑↓", 0xDF)),
        **{0x20: " ", 0x28: "☎", 0x2A: "✉", 0x4A: "☺", 0x4C: "☹", 0x6C: "●", 0x6D: "○", 0x6E: "■"},
        **{0xA1: "○", 0xA4: "◉", 0xAB: "★", 0xE8: "→", 0xFB: "✗", 0xFC: "✓", 0xFE: "☑"},
    },
    "wingdings2": {0x20: " ", 0x4F: "✗", 0x50: "✓", 0x52: "☑", 0xA3: _BOX, **dict.fromkeys(b"QST", _CROSSED)},
    "wingdings3": {0x20: " "},
    "webdings": {0x20: " ", 0x61: "✓", 0x63: _BOX, 0x72: "✗"},
}


def _key(font: str) -> str:
    """PDF files write Symbol as ABCDEF+SymbolMT, for example."""
    return re.sub(r"^\w+\+|mt$|-regular$| ", "", font.lower())


def is_symbol_font(font: str) -> bool:
    return bool(font) and _key(font) in _FONTS


def symbol(font: str, code: int) -> str | None:
    """What this code shows in this font, or None if that is not known."""
    if code > 0xFF and not 0xF000 <= code <= 0xF0FF:
        return chr(code)
    if is_symbol_font(font):
        return _FONTS[_key(font)].get(code & 0xFF)
    return chr(code) if code <= 0xFF else None
