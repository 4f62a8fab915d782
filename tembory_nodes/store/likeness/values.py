"""Splits a text into its words and its hard values: ids, amounts, dates, times and addresses.

Patterns see folded text: lower case, no accents.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from itertools import pairwise

from tembory_nodes.store.likeness.words import MULTIPLIERS, NUMBERS, UNITS, month_numbers
from tembory_nodes.store.terms import fold

_Match = re.Match[str]


@dataclass(frozen=True)
class Value:
    spelling: str
    """The canonical spelling, which all ways of writing the value share."""
    core: str
    """What it has in common with nearly every value that it matches."""
    vaguer: tuple[str, ...] = ()
    """Its spellings with something left out, such as the year or the country code."""

    @classmethod
    def number(cls, number: float | Decimal) -> "Value":
        spelling = f"{Decimal(str(number)):f}"
        spelling = spelling.rstrip("0").rstrip(".") if "." in spelling else spelling
        return cls(spelling, _last_digits(spelling))

    def matches(self, other: "Value") -> bool:
        return self.spelling in (other.spelling, *other.vaguer) or other.spelling in self.vaguer


Token = Value | str

_PLAIN_MARKS = str.maketrans({"−": "-", "’": "'", "²": "^2", "³": "^3"})
_START, _END = r"(?<![a-z0-9])", r"(?![a-z0-9]|[-_./:][a-z0-9]|,[0-9])"
_ORDINAL = r"(?:st|nd|rd|th|er|o|\.)?"
_UNTIL = "(?: ?[-–] ?| (?:to|until|a|al|au|bis) )"
_HALF_DAY = r"(?P<half>[ap])\.?m\b\.?"
# After a bare time, a dash starts a range.
_OFFSET = r"(?P<offset>z| ?utc|(?:\+|(?<=:\d\d:\d\d)-|(?<=\.\d{3})-|(?<=t\d\d:\d\d)-)\d\d:?\d\d)"
_AREA_CODE = r"(?:\(\d{2,5}\) ?|0\d{1,4}[ /-]|\d{3}[ .-](?=\d{3}[ .-]\d{4}))"
_NUMBER = (
    r"(?P<number>(?:(?<![^ (:,;=$€£])-)?(?:\d{1,40}(?:[.,']\d{3}){0,9}(?:[.,]\d{1,40})?|(?<![^ $€£-])\.\d+))"
)
_PLAIN_NUMBER = re.compile(r"\d+(\.\d+)?")
_CASED = re.compile(
    r"(?<![^\s'\"(])-[A-Za-z]\b|(?<=/)(?<!//)[\w-]+"
    r"|(?<![\w@.])(?=\w{0,99}(?:\d|[a-z][A-Z][a-z]?[A-Z]))\w{0,99}?[a-z]\d*[A-Z]\w*\b(?![.@]\w)",
    re.ASCII,
)
# A word, a sign such as an emoji or a currency, or the end of a clause.
_WORD = re.compile(
    r"[^\W\d_](?:[^\s\d!-/:-@\[-`{-~\u2000-\u206f\u3000-\u303f]|['’][a-z])*|[^\s\w\"'’“”«»_\-–—]"
)


def tokens_of(text: str) -> list[Token]:
    text, tokens, start = " ".join(fold(text.translate(_PLAIN_MARKS)).split()), list[Token](), 0
    for found in _any_value().finditer(text):
        pattern, read = _rules()[(found.lastindex or 1) - 1]
        tokens += _WORD.findall(text, start, found.start())
        tokens += read(pattern.match(text, found.start()) or found)
        start = found.end()
    tokens += _WORD.findall(text, start)
    return list(_with_number_words(tokens))


def cased_parts(text: str) -> set[str]:
    """The ids, paths and options in which the letter case is significant."""
    return {part for part in _CASED.findall(text) if part != part.lower()}


def _with_number_words(tokens: list[Token]) -> Iterator[Token]:
    """The tokens with numbers in words turned into values, such as "two hundred" into 200."""
    amount: Decimal | None = None
    for token, then in pairwise([*tokens, ""]):
        if token in MULTIPLIERS:
            amount = (amount or Decimal(1)) * MULTIPLIERS[token]
        elif token in NUMBERS:
            amount = Decimal(NUMBERS[token])
        elif then in MULTIPLIERS and isinstance(token, Value) and _PLAIN_NUMBER.fullmatch(token.spelling):
            amount = Decimal(token.spelling)
        else:
            yield token
        if amount is not None and then not in MULTIPLIERS:
            yield Value.number(amount)
            amount = None


@cache
def _rules() -> list[tuple[re.Pattern[str], Callable[[_Match], Iterator[Token]]]]:
    """The pattern and the reader for each kind of value. Where several patterns match, the first one wins."""
    month = rf"(?P<month>{'|'.join(sorted(month_numbers(), key=len, reverse=True))})(?![a-z])\.?"
    year = rf"(?:(?:,? (?:del? )?|[-/])(?P<year>20\d\d){_END})?"
    day, hour = r"(?P<day>[0-3]?\d)", r"(?P<hour>[01]?\d|2[0-3])"
    rules = {
        r"(?:https?://(?:www\.)?|www\.)(?P<name>[^\s<>\"]*[^\s<>\".,;:!?)\]'/])/?": _name,
        r"(?P<name>[a-z0-9][\w.+-]{0,63}@[a-z0-9-]+(?:\.[a-z0-9-]+)+)": _name,
        rf"(?P<year>\d{{4}})[-/.年](?P<month>[01]?\d)[-/.月]{day}(?:t(?=\d)|{_END})日?": _date,
        rf"(?P<first>[0-3]?\d)[-/.](?P<second>[0-3]?\d)[-/.](?P<year>20\d\d|(?<=/)\d\d){_END}": _date_in_either_order,
        rf"(?P<first>[0-3]?\d)/(?P<second>[0-3]?\d){_END}(?P<year>)": _date_in_either_order,
        rf"(?P<since>[0-3]?\d){_ORDINAL}{_UNTIL}{day}{_ORDINAL}(?: of | de | ){month}{year}": _days,
        rf"{day}{_ORDINAL}(?: of | de |[ -])?{month}{year}": _date,
        rf"{month} (?:the )?{day}(?:st|nd|rd|th)?{_END}{year}": _date,
        rf"(?P<hour>0?\d|1[0-2])(?:[:.](?P<minute>[0-5]\d)(?::00)?)? ?{_HALF_DAY}": _time,
        rf"{hour}:(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:\.\d+)?)?{_OFFSET}?(?: ?(?:uhr|hr?s?)\b)?(?!\d)": _time,
        rf"{hour}(?:h(?P<minute>[0-5]\d)?| h| uhr| o'clock){_END}": _time,
        rf"(?P<code>(?:[a-z]{{2}}\d\d(?: [a-z]{{4}})?|\d{{4}})(?: \d{{4}}){{3,7}}(?: \d{{1,3}})?){_END}": _code,
        rf"(?P<phone>\+\d(?:[ ().-]{{0,2}}\d){{6,14}}){_END}": _phone,
        rf"(?P<phone>{_AREA_CODE}\d(?:[ .-]?\d){{5,9}}){_END}": _phone,
        r"r\$": _reais,
        r"(?P<number>\d{1,3}(?: \d{3})+(?:,\d\d)?)(?= ?(?:[$€£]|eur))(?P<unit>)": _number,
        rf"(?P<number>\d{{1,3}}(?:\.\d)?)k{_END}": _thousands,
        # The start of a range or of a compound, as in "1-4 pm", "45-minute" and "18/month".
        rf"{_NUMBER}(?=/[a-z]+(?![a-z0-9]|[-.]\w))(?P<unit>)": _number,
        r"(?P<number>\d{1,3})(?=-(?:\d\d?(?: ?[ap]m)?|[a-z]{3,})(?![a-z0-9]|[-./]\w))(?P<unit>)": _number,
        rf"{_NUMBER}(?:st|nd|rd|th|(?P<unit>{UNITS}))?{_END}": _number,
        r"(?:#(?=[a-z-]{0,40}\d))?(?P<code>[#@]?[a-z0-9]+(?:[-_./:][a-z0-9]+)*)(?<=[a-z0-9])": _code,
    }  # fmt: skip
    return [(re.compile(pattern), read) for pattern, read in rules.items()]


@cache
def _any_value() -> re.Pattern[str]:
    *others, code = (re.sub(r"\(\?P<\w+>", "(?:", pattern.pattern) for pattern, _ in _rules())
    # Letters alone are words, unless they are marked or joined as only names of things are.
    is_code = r"(?=[#@][a-z]|[a-z-]{0,40}(?:\d|_[a-z]|\.[a-z]{2}))"
    after_date = r"(?<=\dt)(?=\d\d:)"
    return re.compile(f"(?:{_START}|{after_date})(?:({')|('.join(others)})|({is_code}{code}))")


def _name(found: _Match) -> Iterator[Token]:
    yield Value(found["name"], found["name"])


def _code(found: _Match) -> Iterator[Token]:
    """A dash between letters and digits is often left out. Between two digits it matters."""
    code = re.sub(r"(?<=[a-z])[-_](?=\d)|(?<=\d)[-_](?=[a-z])| ", "", found["code"])
    yield Value(code, _last_digits(code) if code.isdigit() else code)


def _days(found: _Match) -> Iterator[Token]:
    yield from _date(found, "since")
    yield from _date(found)


def _date(found: _Match, day_group: str = "day") -> Iterator[Token]:
    day, month = int(found[day_group]), int(month_numbers().get(found["month"], found["month"]))
    without_year = (f"{month}-{day} ", f"{day}/{month} ", f"{month}/{day} ")
    spelling, *vaguer = [form + (found["year"] or "") for form in without_year]
    yield Value(spelling, str(sorted((day, month))), (*vaguer, *without_year))


def _date_in_either_order(found: _Match) -> Iterator[Token]:
    """5/6 may be in May or in June, so it matches both. But it is not 6/5."""
    first, second, year = (
        int(found["first"]),
        int(found["second"]),
        found["year"] and "20" + found["year"][-2:],
    )
    vaguer = [f"{first}/{second} ", f"{first}-{second} ", f"{second}-{first} "]
    if max(first, second) > 12:
        vaguer += [f"{second}/{first} ", f"{second}/{first} {year}"]
    yield Value(f"{first}/{second} {year}", str(sorted((first, second))), tuple(vaguer))


def _time(found: _Match) -> Iterator[Token]:
    parts = found.groupdict("")
    hour = int(parts["hour"])
    if half := parts.get("half"):
        hour = hour % 12 + (12 if half == "p" else 0)
    time = f"{hour}:{parts['minute'] or '00'}:{parts.get('second') or '00'}"
    offset = parts.get("offset", "").replace(":", "").strip()
    # A full hour also matches its bare number, since "at 10" means "at 10:00".
    vaguer = (time, parts["hour"].lstrip("0")) if time.endswith(":00:00") else (time,)
    yield Value(time + {"z": "+0000", "utc": "+0000"}.get(offset, offset), time, vaguer)


def _phone(found: _Match) -> Iterator[Token]:
    digits = re.sub(r"\(0\)|\D", "", found["phone"])
    if not found["phone"].startswith(("+", "00")):
        yield Value(digits, _last_digits(digits))
        return
    digits = digits.removeprefix("00")
    national = [zero + digits[code:] for code in (1, 2, 3) for zero in ("", "0")]
    yield Value("+" + digits, _last_digits(digits), (digits, "00" + digits, *national))


def _number(found: _Match) -> Iterator[Token]:
    *groups, last = re.split("[.,]", written := re.sub("[' ]", "", found["number"]))
    digits = "".join(groups) + last
    if not groups or written.count(written[-len(last) - 1]) > 1:
        # The day 05 is the 5th, but the postcode 01234 is not 1234.
        yield Value(digits, _last_digits(digits), (digits.lstrip("0"),) if len(digits) == 2 else ())
    else:
        fraction = Value.number(Decimal(f"{''.join(groups)}.{last}"))
        if len(groups) > 1 or len(last) != 3 or groups[0].lstrip("-")[:1] in ("", "0"):
            yield fraction
        elif "," in written:
            yield Value(digits, _last_digits(digits))
        else:  # 1.200 is twelve hundred in some countries, and little more than one in others.
            yield Value(f"{digits}?", _last_digits(digits), (digits, fraction.spelling))
    if found["unit"]:
        yield found["unit"]


def _thousands(found: _Match) -> Iterator[Token]:
    yield Value.number(Decimal(found["number"]) * 1000)


def _reais(found: _Match) -> Iterator[Token]:
    yield "brl"


def _last_digits(number: str) -> str:
    """The last seven digits, which a phone number has both with and without its country code."""
    return number.lstrip("0")[-7:]
