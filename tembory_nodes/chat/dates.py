"""Dates in the patterns of Java's DateTimeFormatter. Babel reads the letters that mean the same in both."""

import re
from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING

from tembory_nodes.contract.errors import InvalidInput

if TYPE_CHECKING:
    from babel import Locale

# Square brackets mark a part that Java leaves out if it can't fill it, which never happens here.
_TOKEN = re.compile(r"'(?P<quoted>(?>[^']|'')*+)'?|(?P<letter>[A-Za-z])(?P=letter)*+|[\[\]]")
_BABELS_LETTERS = frozenset("GuyQqMLdDFEecaBhKkHmsAVvzOXxZ")
_JULIAN_START = date(1858, 11, 17)


def local_now() -> datetime:
    """The time in the host's zone. The zone has its name where possible, since some patterns print that."""
    from tzlocal import reload_localzone

    try:
        return datetime.now(reload_localzone())
    except LookupError:  # TZ holds a rule such as CET-1CEST, which has no name.
        return datetime.now().astimezone()


def format_date(moment: datetime, pattern: str, language: str) -> str:
    locale = _locale(language)

    def filled(token: re.Match[str]) -> str:
        if token["letter"]:
            return _field(moment, token["letter"], len(token[0]), locale)
        return "'" if token[0] == "''" else (token["quoted"] or "").replace("''", "'")

    try:
        return _TOKEN.sub(filled, pattern)
    except (ValueError, LookupError, NotImplementedError) as error:
        raise InvalidInput(
            f"The date pattern {pattern!r} is invalid: {error}. Put plain words in single quotes.",
            code="invalid_context",
        ) from None


def _locale(language: str) -> "Locale":
    """The locale for a language. Week rules depend on the country, so a bare language gets its likeliest one."""
    from babel import Locale, UnknownLocaleError
    from babel.core import get_global

    try:
        locale = Locale.parse(language.replace("-", "_"))
        likely = get_global("likely_subtags").get(str(locale))
        return Locale.parse(likely) if likely and not locale.territory else locale
    except (ValueError, UnknownLocaleError):
        return Locale("en", "US")


def _field(moment: datetime, letter: str, width: int, locale: "Locale") -> str:
    from babel.dates import parse_pattern

    fraction, offset = f"{moment.microsecond:06}000", f"{moment:%z}"
    if letter in _NUMBERS:
        return f"{_NUMBERS[letter](moment, locale):0{width}}"
    if letter == "Y":
        year = _week(moment.date(), locale)[0]
        return f"{year % 100:02}" if width == 2 else f"{year:0{width}}"
    if letter == "S":  # Java cuts a fraction off, where Babel would round 999.6 ms up to "1000".
        return fraction[:width]
    if letter == "O" or (letter, width) == ("Z", 4):
        return _gmt(offset, is_long=width > 1)
    if letter == "z" and width < 4:
        return name if (name := moment.tzname() or "").isalpha() else _gmt(offset, is_long=True)
    if (letter, width) == ("V", 2):
        return str(getattr(moment.tzinfo, "key", None) or f"{offset[:3]}:{offset[3:5]}")
    if letter not in _BABELS_LETTERS:
        raise ValueError(f"{letter!r} is no pattern letter")
    whole_milliseconds = moment.replace(microsecond=moment.microsecond // 1000 * 1000)
    return str(parse_pattern(letter * width).apply(whole_milliseconds, locale))


def _gmt(offset: str, is_long: bool) -> str:
    sign, hours, minutes = offset[0], offset[1:3], offset[3:5]
    if hours == minutes == "00":
        return "GMT"
    return (
        f"GMT{sign}{hours}:{minutes}" if is_long else f"GMT{sign}{int(hours)}:{minutes}".removesuffix(":00")
    )


def _deciding_day(day: date, locale: "Locale") -> date:
    """A week belongs to the year or month in which this day of it falls: in ISO weeks, the Thursday."""
    start = day - timedelta((day.weekday() - locale.first_week_day) % 7)
    return start + timedelta(7 - locale.min_week_days)


def _week(day: date, locale: "Locale") -> tuple[int, int]:
    deciding = _deciding_day(day, locale)
    return deciding.year, (deciding.timetuple().tm_yday + 6) // 7


def _week_of_month(day: date, locale: "Locale") -> int:
    """Days before the month's first week are in week 0."""
    return (_deciding_day(day, locale) - day.replace(day=1)).days // 7 + 1


def _nanosecond_of_day(moment: datetime) -> int:
    return ((moment.hour * 3600 + moment.minute * 60 + moment.second) * 10**6 + moment.microsecond) * 1000


_NUMBERS: dict[str, Callable[[datetime, "Locale"], int]] = {
    "w": lambda moment, locale: _week(moment.date(), locale)[1],
    "W": lambda moment, locale: _week_of_month(moment.date(), locale),
    "n": lambda moment, _: moment.microsecond * 1000,
    "N": lambda moment, _: _nanosecond_of_day(moment),
    "g": lambda moment, _: (moment.date() - _JULIAN_START).days,
}
