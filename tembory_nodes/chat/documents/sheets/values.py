"""A cell's number as its format shows it. Dates are in ISO 8601, since 03/04 depends on the reader's country."""

import operator
import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache
from itertools import dropwhile

from openpyxl.styles.numbers import is_date_format, is_timedelta_format
from openpyxl.utils.datetime import from_excel

_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|General|[Ee][+-]0+|.', re.IGNORECASE)
_CONDITION = re.compile(r"\[([<>=]+)(-?[\d.]+)\]")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq}
_DAY = 86_400
_DIGITS = ("0", "#", "?")
_ROUNDING = Context(prec=400, rounding=ROUND_HALF_UP)

_Tokens = tuple[str, ...]


def general(value: object) -> str:
    """A value that has no format."""
    match value:
        case bool():
            return str(value).upper()
        case float():
            return f"{value:.15g}"  # Spreadsheets hide the last digits, where 0.1 + 0.2 goes wrong.
        case datetime():
            return general(value.date()) + ("" if value.time() == time() else f" {general(value.time())}")
        case time():
            if value.microsecond:
                return value.isoformat("milliseconds").rstrip("0").rstrip(".")
            return value.isoformat("seconds" if value.second else "minutes")
        case timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds()), 3), 60)
            clock = f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".rstrip("0").rstrip(".")
            return f"-{clock}" if value.days < 0 else clock
    return str(value)


def shown(number: float, pattern: str, epoch: datetime) -> str:
    if pattern in ("General", "@", ""):
        return general(number)
    is_date, is_duration, sections = _parsed(pattern)
    if is_date:
        decimals = re.search(r"s\]?\.(0+)", pattern, re.IGNORECASE)
        try:
            days = round(number * _DAY, len(decimals[1]) if decimals else 0) / _DAY
            moment: date | time | timedelta = from_excel(days, epoch, is_duration)
        except (OverflowError, ValueError):
            return general(number)
        has_time = re.search("[hs]", "".join(token for token in sections[0] if len(token) == 1).lower())
        return general(moment.date() if isinstance(moment, datetime) and not has_time else moment)
    tokens, is_signed = _section(sections, number)
    return (("-" if is_signed else "") + _fill(tokens, Decimal(general(abs(number))))).strip()


@lru_cache(maxsize=1024)
def _parsed(pattern: str) -> tuple[bool, bool, list[_Tokens]]:
    sections: list[_Tokens] = [()]
    for token in _TOKEN.findall(pattern[:255]):
        sections[-1:] = [sections[-1], ()] if token == ";" else [(*sections[-1], token)]
    return is_date_format(pattern), is_timedelta_format(pattern), sections


def _section(sections: list[_Tokens], number: float) -> tuple[_Tokens, bool]:
    """The section for this number, and whether it needs a minus. Sections are positive;negative;zero;text."""
    sections = [tokens for tokens in sections[:3] if "@" not in tokens] or [("General",)]
    if any(map(_CONDITION.fullmatch, sections[0])):
        for tokens in sections:
            test = next(filter(None, map(_CONDITION.fullmatch, tokens)), None)
            if not test or _COMPARISONS.get(test[1], operator.ne)(number, float(test[2])):
                return tokens, number < 0 and not {"-", "\\-", "(", "\\("} & set(tokens)
    elif number < 0 and len(sections) > 1:
        # Where only its colour shows that a number is negative, text needs the minus.
        literals = [
            [_literal(token) for token in tokens if _literal(token).strip()] for tokens in sections[:2]
        ]
        return sections[1], literals[0] == literals[1]
    elif number == 0 and len(sections) > 2:
        return sections[2], False
    return sections[0], number < 0


def _literal(token: str) -> str:
    if token.startswith("[$"):  # A currency and its locale, as in [$€-407].
        return token[2:-1].partition("-")[0]
    if len(token) == 1:
        return token
    return {'"': token[1:-1], "\\": token[1:], "_": " ", "*": " "}.get(token[0], "")


def _fill(tokens: _Tokens, number: Decimal) -> str:
    number *= 100 ** tokens.count("%")
    places = [index for index, token in enumerate(tokens) if token in _DIGITS]
    if not places:
        return "".join(
            general(float(number)) if one.lower() == "general" else _literal(one) for one in tokens
        )
    start, end = places[0] - (tokens[places[0] - 1 : places[0]] == (".",)), places[-1] + 1
    while tokens[end : end + 1] == (",",):  # A comma after the digits divides by a thousand.
        number, end = number / 1000, end + 1
    body, after = tokens[start : places[-1] + 1], tokens[end:]
    if "?" in body and "/" in (*body, *after[:1]):
        fraction = _fraction(number, "".join(tokens[start:]).partition("/")[2])
        after = tuple(dropwhile(lambda token: token == "/" or token.isdigit(), after))
        return "".join([*map(_literal, tokens[:start]), fraction, *map(_literal, after)])
    exponent = ""
    if after and re.fullmatch("[Ee][+-]0+", after[0]):
        power = number.adjusted() if number else 0
        number, exponent = number.scaleb(-power), f"E{power:+03}"
    return "".join([*map(_literal, tokens[:start]), _digits(body, number), exponent, *map(_literal, after)])


def _digits(body: _Tokens, number: Decimal) -> str:
    point = body.index(".") if "." in body else len(body)
    whole, decimals = body[:point], [token for token in body[point:] if token in _DIGITS]
    rounded = number.quantize(Decimal(1).scaleb(-len(decimals)), context=_ROUNDING)
    digits, _, fraction = f"{rounded:f}".partition(".")
    fraction = fraction.rstrip("0").ljust(decimals.count("0"), "0")
    digits = digits.lstrip("0").zfill(whole.count("0"))
    if "," in whole:
        text = f"{int(digits):,}" if digits else ""
    else:  # Digits fill their places from the right, around literals as in 000-0000.
        text = ""
        for token in reversed(whole):
            text, digits = (
                (digits[-1:] + text, digits[:-1]) if token in _DIGITS else (_literal(token) + text, digits)
            )
        text = digits + text
    return f"{text}.{fraction}" if fraction else text


def _fraction(number: Decimal, denominator: str) -> str:
    whole, rest = divmod(Fraction(number), 1)
    if fixed := re.match(r"[1-9]\d*", denominator):
        rest = Fraction(round(rest * int(fixed[0])), int(fixed[0]))
    else:
        rest = rest.limit_denominator(10 ** max(1, denominator.count("?")) - 1)
    return str(whole + rest) if rest.denominator == 1 or not whole else f"{whole} {rest}"
