"""Finds card numbers and e-mail addresses. Every pattern is bounded, so time grows as the text does."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

_GAP = r"(?:[ \t\u00a0\u2009\u202f]{1,2}| ?[\u2010-\u2015-] ?|\.)"
# Text that holds JSON has escapes such as \n right before a value, and their letter is no part of it.
# Only Latin letters join a number to a word: Chinese and Japanese put no space around one.
_START = r"(?:(?<![A-Za-z\d])|(?<=\\[nrt]))"
_CARD_START = re.compile(rf"{_START}(?<!\d\.)(?=\d{{4}})")
_DIGIT_GROUPS = re.compile(rf"\d{{13,19}}(?![A-Za-z\d])|\d{{4}}(?:{_GAP}\d{{1,6}}(?![A-Za-z\d])){{2,4}}")
_GROUP = re.compile(r"\d+")
_NETWORKS = re.compile(
    r"4(\d{12}|\d{15}|\d{18})"  # Visa
    r"|(5[1-5]|2[2-7])\d{14}|220\d{13,16}"  # Mastercard, Mir
    r"|3[47]\d{13}"  # American Express
    r"|3[0689]\d{12,17}|35\d{14,17}"  # Diners Club, JCB
    r"|(5[06-8]|6\d)\d{11,17}|8[12]\d{14}"  # Maestro, Elo, Discover, UnionPay, RuPay
)
_DOMAIN = re.compile(
    r"(?:@|%40)(?:[^\W_][\w-]{0,62}+\.){1,8}(?:xn--[a-z0-9-]{1,59}|[A-Za-z]{2,24}|[^\W\d_]{2,24})"
)
_MAILBOX_BACKWARDS = re.compile(r"(?:(?![nrt]\\)[\w.%+'-]){1,64}")
# These look like addresses: logo@2x.png, and WhatsApp's ids, on which conversations depend.
_NO_MAIL = re.compile(r"\.(png|jpe?g|gif|svg|webp)$|@(s\.whatsapp\.net|[cg]\.us)$", re.IGNORECASE)


@dataclass
class Redactor:
    kinds: Collection[str] = ("cards", "emails")
    tells_apart: bool = False
    """Each address gets a placeholder of its own."""
    counts: Counter[str] = field(default_factory=Counter)

    def value(self, value: Any) -> Any:
        """A redacted copy of a JSON value. Keys and whole numbers are looked at too."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list):
            return [self.value(entry) for entry in value]
        if isinstance(value, dict):
            return self._object(value)
        if type(value) is int and 10**12 <= value < 10**19 and (text := self.text(str(value))) != str(value):
            return text
        return value

    def text(self, text: str) -> str:
        text = self._without_emails(text) if "emails" in self.kinds else text
        return self._without_cards(text) if "cards" in self.kinds else text

    def _object(self, fields: dict[Any, Any]) -> dict[Any, Any]:
        redacted = {}
        for position, (key, value) in enumerate(fields.items(), 1):
            name = self.value(key)
            while name != key and (name in redacted or name in fields):  # Two keys must not become one.
                name = f"{name} {position}"
            redacted[name] = self.value(value)
        return redacted

    def _without_emails(self, text: str) -> str:
        pieces, done = [], 0
        for domain in _DOMAIN.finditer(text):
            before = text[max(done, domain.start() - 65) : domain.start()]
            found = _MAILBOX_BACKWARDS.match(before[::-1])
            mailbox = found[0].rstrip(".'") if found else ""
            if mailbox and not _NO_MAIL.search(domain[0]):
                pieces += [text[done : domain.start() - len(mailbox)], self._placeholder(mailbox + domain[0])]
                done = domain.end()
                self.counts["emails"] += 1
        return "".join([*pieces, text[done:]])

    def _placeholder(self, address: str) -> str:
        if not self.tells_apart:
            return "[e-mail]"
        return f"[e-mail {hashlib.sha256(address.casefold().encode()).hexdigest()[:12]}]"

    def _without_cards(self, text: str) -> str:
        pieces, done = [], 0
        for start in _CARD_START.finditer(text):
            if start.start() >= done and (card := _card_at(text, start.start())):
                pieces += [text[done : start.start()], f"[card ending {card[0][-4:]}]"]
                done = card[1]
                self.counts["cards"] += 1
        return "".join([*pieces, text[done:]])


def _card_at(text: str, start: int) -> tuple[str, int] | None:
    """Its digits and its end. An expiry date or a security code may follow as one more group."""
    if not (candidate := _DIGIT_GROUPS.match(text, start)):
        return None
    digits = ""
    for group in _GROUP.finditer(text, start, candidate.end()):
        digits += "".join(str(int(digit)) for digit in group[0])
        if _NETWORKS.fullmatch(digits) and _passes_luhn(digits):
            return digits, group.end()
        if len(group[0]) < 4:  # Only a card's last group is short. Dates and phone numbers end here.
            break
    return None


def _passes_luhn(digits: str) -> bool:
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0
