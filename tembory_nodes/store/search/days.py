"""The days that a message refers to, in English, Portuguese, German or Spanish.

Patterns see folded text: lower case, no accents, single spaces.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import date, timedelta
from functools import cache
from itertools import islice

from tembory_nodes.store.terms import fold

Span = tuple[date, date]
_Match = re.Match[str]

_MAX_SPANS = 12
_EDGE_CHARS = 2000
_YEARS = range(1970, 9999)
_YEARS_GUESSED = 6
_READ = "\0"


def _numbered(groups: str, start: int = 1) -> dict[str, int]:
    return {word: number for number, group in enumerate(groups.split(","), start) for word in group.split()}


_MONTHS = _numbered("""
january janeiro januar janner enero jan ene, february fevereiro februar febrero feb fev,
march marco marz maerz marzo mar mrz, april abril apr abr, may maio mai mayo, june junho juni junio jun,
july julho juli julio jul, august agosto aug ago, september setembro septiembre setiembre sep sept set,
october outubro oktober octubre oct okt out, november novembro noviembre nov,
december dezembro dezember diciembre dec dez dic
""")
_WEEKDAYS = _numbered(
    """
monday segunda montag lunes, tuesday terca dienstag martes, wednesday quarta mittwoch miercoles,
thursday quinta donnerstag jueves, friday sexta freitag viernes, saturday sabado samstag sonnabend,
sunday domingo sonntag
""",
    start=0,
)
_NUMBERS = _numbered("""
a an one um uma einem einer un una uno, two dois duas zwei dos, three tres drei, four quatro vier cuatro,
five cinco funf fuenf, six seis sechs, seven sete sieben siete, eight oito acht ocho, nine nove neun nueve,
ten dez zehn diez, eleven onze elf once, twelve doze zwolf zwoelf doce, thirteen treze dreizehn trece,
fourteen catorze quatorze vierzehn catorce, fifteen quinze funfzehn quince, sixteen dezesseis sechzehn dieciseis,
seventeen dezessete siebzehn diecisiete, eighteen dezoito achtzehn dieciocho, nineteen dezenove neunzehn diecinueve,
twenty vinte zwanzig veinte
""") | dict.fromkeys(("thirty", "trinta", "dreissig", "treinta"), 30)
_ORDINALS = _numbered("""
first primeiro ersten primero, second zweiten, third dritten, fourth vierten, fifth funften, sixth sechsten,
seventh siebten, eighth achten, ninth neunten, tenth zehnten
""")
_UNITS = {
    **dict.fromkeys(("day", "days", "dia", "dias", "tag", "tage", "tagen"), "day"),
    **dict.fromkeys(("week", "weeks", "semana", "semanas", "woche", "wochen"), "week"),
    **dict.fromkeys(("weekend", "wochenende"), "weekend"),
    **dict.fromkeys(("month", "months", "mes", "meses", "monat", "monats", "monate", "monaten"), "month"),
    **dict.fromkeys(("year", "years", "ano", "anos", "jahr", "jahres", "jahren"), "year"),
}
# Days in a unit, and how far off someone who counts in that unit may be.
_LENGTH_AND_SLACK_DAYS = {"day": (1, 0), "week": (7, 3), "month": (30.44, 15), "year": (365.25, 183)}
_DAYS_BACK = {
    "(?:the )?day before yesterday|(?:the )?night before last|anteontem|antes de (?:ontem|ayer)|vorgestern"
    "|anteayer|antier|anteanoche": (2, 2),
    "yesterday|ontem|gestern|ayer": (1, 1),
    # A night runs past midnight.
    "last night|noite passada|(?:letzte|vergangene)n? nacht|anoche": (1, 0),
    "today|tonight|hoje|heute|hoy": (0, 0),
    "this (?:morning|afternoon|evening)|n?esta (?:manha|manana|tarde|noite|noche)": (0, 0),
}

_LAST = "last|past|previous|ultim[oa]|pas?sad[oa]|(?:letzt|vergangen|vorig)e[nmrs]?"
_THIS = "this|[nd]?es[ts][ea]|diese[nmrs]?"
_NEXT = "next|coming|every|each|proxim[oa]|tod[oa]|cada|(?:nachst|naechst|kommend|jed)e[nmrs]?"
_OF = "(?: of| d[aeo]| del| de la)?"
_FEW = "(?:a )?(?:couple(?: of)?|few)|several|alguns|algumas|uns|umas|poucos|(?:ein )?paar|einigen|wenigen"
_FEW += "|un par de|(?:un[oa]s )?poc[oa]s|un[oa]s|algun[oa]s|vari[oa]s"
_ABOUT = "(?:(?:cerca de|mais ou menos|uns|umas|un[oa]s|como|etwa|ca\\.?|ungefahr|genau) )?"
_COUNT = rf"(?:(?P<count>\d{{1,4}}|{'|'.join(_NUMBERS)})|(?P<few>{_FEW})) (?P<unit>{'|'.join(_UNITS)})\b"
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})(?![a-z]|['’]s)"
_SUFFIX = r"(?:st|nd|rd|th|\.?[o°])"
_DAY = rf"(?P<day>\d\d?|{'|'.join(_ORDINALS)}|(?:{'|'.join(_NUMBERS)})(?= de ))(?P<suffix>{_SUFFIX})?"
_YEAR = (
    rf"(?P<year>\.?(?:,? |[,/-])(?:of |del? |do )?(?:(?P<digits>\d{{4}})(?!\w|[.,:]\d)"
    rf"|(?:(?P<last>(?:{_LAST}) (?:year|jahr(?:es)?)|ano pas?sado)|(?P<next>(?:{_NEXT}) (?:year|jahr(?:es)?|ano))"
    rf"|(?:{_THIS}) (?:year|jahr(?:es)?|ano))\b))?"
)
# A date is not a piece of a longer number, a code or an amount.
_START = r"(?<![\w#$€£+])(?<!\w[./-])(?<!\d:)"
_END = r"(?![\w%€]|[./:-]\w)"

# What stands before or after a match decides whether a doubtful one is a date.
_LABEL = (
    r"(?:\b(?:v|version|versao|build|firmware|tel|phone|telefone?|telefono|number|numero|\w*nummer|nr|no\.|sku|id)"
    r"\.?(?: is| ist| e| es)?:?|[#$€£]) ?$"
)
_ON = r"(?:^|\0 ?-? ?|\b(?:on|since|until|from|am|vom|zum|seit|bis|ab|de[mnr]|datum|termin|em|dia|desde|el|del):? )$"
_IN = (
    r"\b(?:(?<!log )(?<!sign )(?<!check )(?<!check-)in|during|since|early|late|mid|em|desde|durante|im|seit|anfang"
    r"|mitte|ende|en|(?:end|start|beginning|middle|month) of"
    r"|(?:mes|fim|fin|final|finales|inicio|comeco|principios|meados|mediados) de)[ -]$"
)
_CLAUSE_END = r" ?(?:$|[^\w ])"
_COMING = r" (?:que vem|que viene|proxim[oa]|(?:of )?next|nachste[rn])\b"
_COUNTED = (
    r" (?:floor|try|attempt|time|page|line|row|step|item|day|week|month|year|street|avenue|ave|mile|km|hour|minute"
    r"|people|tag|stock|platz|versuch|mal|advent|spieltag|uhr|vezes|veces|hora)s?\b"
)
_MODAL = r" (?:be|have|not|take|fail|need|help|work|cause|seem|also)\b"
# These are ordinary words or people's names too.
_WORDS = frozenset({"set", "out", "ago", "dez", "mar"})
_NAMES = frozenset(
    {"janeiro", "march", "marco", "april", "abril", "mayo", "june", "juli", "julio", "august", "sept"}
)


_NAMED = _MONTHS.keys() | _WEEKDAYS.keys()


def days_named(query: str, today: date) -> tuple[list[Span], list[str]]:
    """The first and last day of each span that the message refers to, and the words that only count the days.

    A span ends today at the latest. There are at most 12, and no text raises an error.
    """
    text = " ".join(fold(_edges(query)).split())
    words = set(_pattern("[a-z]+").findall(text))
    if _pattern(r"\d(?:[./-]\d|\. \d|月)").search(text):
        words |= _NUMERIC
    readings: list[tuple[int, int, Span]] = []
    counting: list[str] = []
    for cues, pattern, read in _RULES:
        if cues.isdisjoint(words):
            continue
        for match in _pattern(pattern).finditer(text):
            try:
                spans = read(match, today)
            except (ValueError, OverflowError):
                spans = []
            if spans is not None:
                readings += [(rank, match.start(), span) for rank, span in enumerate(_past(spans, today))]
                counting += (
                    _pattern(r"[a-z]+|\d+(?:st|nd|rd|th)?").findall(match[0]) if _past(spans, today) else []
                )
                # Blanked, so that no later rule finds a whole month in "5 March 2025".
                text = text[: match.start()] + _READ * len(match[0]) + text[match.end() :]
    return _likeliest(readings), [word for word in counting if word == "ago" or word not in _NAMED]


def _edges(query: str) -> str:
    if len(query) <= 2 * _EDGE_CHARS:
        return query
    # A word that was cut could read as another date.
    head, tail = query[:_EDGE_CHARS], query[-_EDGE_CHARS:]
    return f"{head.rstrip('0123456789./-')}_ | _{tail}"


def _past(spans: Iterable[Span], today: date) -> list[Span]:
    return [(first, min(last, today)) for first, last in spans if first <= today and first.year in _YEARS]


def _likeliest(readings: list[tuple[int, int, Span]]) -> list[Span]:
    """Every mention keeps its first reading before any keeps its second."""
    places: dict[Span, tuple[int, int]] = {}
    for rank, position, span in sorted(readings):
        places.setdefault(span, (position, rank))
    return sorted(islice(places, _MAX_SPANS), key=places.__getitem__)


@cache
def _pattern(source: str) -> re.Pattern[str]:
    """Compiled on first use, since most processes need few of the rules."""
    return re.compile(source, re.ASCII)


def _follows(match: _Match, source: str) -> bool:
    return bool(_pattern(source).search(match.string, max(0, match.start() - 24), match.start()))


def _precedes(match: _Match, source: str) -> bool:
    return bool(_pattern(source).match(match.string, match.end()))


def _number(word: str) -> int:
    return _NUMBERS.get(word) or _ORDINALS.get(word) or int(word)


def _days_back(today: date, first: int, last: int) -> Span:
    return today - timedelta(first), today - timedelta(last)


def _month_back(today: date, months: int) -> tuple[int, int]:
    year, month = divmod(today.year * 12 + today.month - 1 - months, 12)
    return year, month + 1


def _existing(months: Iterable[tuple[int, int]], day: int | None, today: date) -> Iterator[Span]:
    """That day, or with None the whole month, in each month that has it and has reached it."""
    for year, month in months:
        try:
            first = date(year, month, 1 if day is None else day)
            last = (first + timedelta(31)).replace(day=1) - timedelta(1) if day is None else first
        except (ValueError, OverflowError):
            continue
        if first <= today:
            yield first, last


def _dated(year: int | None, month: int, day: int | None, today: date) -> list[Span]:
    # The search goes back far enough to find a leap day.
    years = range(today.year, today.year - 13, -1) if year is None else [year]
    return list(islice(_existing(((each, month) for each in years), day, today), _YEARS_GUESSED))


def _year(match: _Match, today: date) -> int | None:
    if match["digits"]:
        return int(match["digits"])
    return today.year - bool(match["last"]) + bool(match["next"]) if match["year"] else None


# A reader returns None if its match is no date, and no spans if it is one that cannot be recalled.


def _unambiguous(match: _Match, today: date) -> list[Span] | None:
    if _follows(match, _LABEL):
        return None
    year, day = (int(match[name]) if match[name] else None for name in ("year", "day"))
    return _dated(year, int(match["month"]), day, today)


def _either_order(match: _Match, today: date) -> list[Span] | None:
    day, mark, month, digits = match["day"], match["mark"], match["month"], match["year"] or ""
    padded = len(day) == len(month) == 2
    if len(digits) == 4 or (digits and mark == "/"):
        certain = True
    elif mark == "/":
        certain = _follows(match, r"\bdia $") or (padded and _follows(match, _ON))
    else:
        # Versions, and prices at the end of a sentence, look the same.
        dotted = mark == "." and bool(digits or match["dot"])
        certain = dotted and (_follows(match, _ON) or (padded if digits else _precedes(match, "[?,]")))
        certain = certain or (dotted and _follows(match, r"\b(?:what|how) about $"))
    if not certain or _follows(match, _LABEL):
        return None
    year = int(digits) if digits else None
    if year is not None and len(digits) == 2:
        year += 1900 if year >= 70 else 2000
    spans = _dated(year, int(month), int(day), today)
    return spans if mark == "." else spans + _dated(year, int(day), int(month), today)


def _day_and_month(match: _Match, today: date) -> list[Span] | None:
    name, link = match["month"], match["link"].strip()
    if _precedes(match, r" \d\d?(?:st|nd|rd|th)\b"):
        certain = False
    elif match["digits"]:
        certain = True
    elif name in _WORDS or name == "marco":
        certain = match["day"].isdigit() or name == "marco"
        certain = certain and (link in ("de", "/") or (name in ("mar", "dez") and _follows(match, _ON)))
    elif name == "may":
        certain = link == "of" or _precedes(match, _CLAUSE_END) or _follows(match, _ON)
        certain = certain and not _precedes(match, _MODAL)
    else:
        certain = True
    return _dated(_year(match, today), _MONTHS[name], _number(match["day"]), today) if certain else None


def _month_and_day(match: _Match, today: date) -> list[Span] | None:
    name = match["month"]
    if name in (_WORDS - {"mar"}) or name == "marco" or (not match["year"] and _precedes(match, _COUNTED)):
        return None
    doubtful = name in ("may", "mar", "jan") or not match["day"].isdigit()
    marked = match["year"] or match["suffix"] or _precedes(match, _CLAUSE_END) or _follows(match, r"\bon $")
    if doubtful and not marked:
        return None
    return _dated(_year(match, today), _MONTHS[name], _number(match["day"]), today)


def _whole_month(match: _Match, today: date) -> list[Span] | None:
    name, month = match["month"], _MONTHS[match["month"]]
    if match["year"]:
        certain = name not in _WORDS or _follows(match, _IN) or match["year"].startswith(("/", " de "))
        certain = certain or (name in ("mar", "dez") and bool(match["digits"]))
        return _dated(_year(match, today), month, None, today) if certain else None
    if _follows(match, rf"\b(?:{_NEXT}) $") or _precedes(match, _COMING):
        return []
    if name in _WORDS or (name == "may" and _precedes(match, _MODAL)):
        return None
    if _follows(match, rf"\b(?:{_LAST}) $") or _precedes(match, r" pas?sado\b"):
        return _dated(today.year - (month >= today.month), month, None, today)
    certain = _follows(match, _IN) or (len(name) > 3 and name not in _NAMES)
    return _dated(None, month, None, today) if certain else None


def _day_of_month(match: _Match, today: date) -> list[Span] | None:
    if _precedes(match, _COUNTED) or _precedes(match, rf"{_OF}(?: mes)?(?:{_COMING}| (?:{_NEXT})\b)"):
        return None
    months = [_month_back(today, back) for back in ([1] if match["last"] else range(3))]
    return list(islice(_existing(months, int(match["day"]), today), 1))


def _ago(match: _Match, today: date) -> list[Span] | None:
    if (unit := _UNITS[match["unit"]]) == "weekend":
        return None
    if match["few"]:
        least, most = (2, 3) if "couple" in match["few"] or "par de" in match["few"] else (2, 5)
    else:
        least = most = _number(match["count"])
    length, slack = _LENGTH_AND_SLACK_DAYS[unit]
    return [_days_back(today, round(most * length) + slack, round(least * length) - slack)]


def _recent(match: _Match, today: date) -> list[Span] | None:
    if (unit := _UNITS[match["unit"]]) == "weekend":
        return None
    count = 5 if match["few"] else _number(match["count"])
    return [_days_back(today, round(count * _LENGTH_AND_SLACK_DAYS[unit][0]), 0)]


def _near_day(match: _Match, today: date) -> list[Span]:
    return next(
        [_days_back(today, *back)] for words, back in _DAYS_BACK.items() if re.fullmatch(words, match[0])
    )


def _weekday(match: _Match, today: date) -> list[Span] | None:
    name, weekday = match["name"], _WEEKDAYS[match["name"]]
    if match["week"] or match["week_first"]:
        back = today.weekday() + 7 - weekday
        return [_days_back(today, back, back)]
    # A date beside it says which one is meant.
    if _precedes(match, r",? (?:the |de[mnr] |dia )?\0") or _precedes(match, rf"(?: da semana)?{_COMING}"):
        return []
    if _follows(match, rf"\b(?:{_NEXT}|black|cyber|santo) $"):
        return []
    # Portuguese weekdays are also ordinals, as in "segunda via".
    if name.endswith("a") and not (match["feira"] or _precedes(match, r" passada\b")):
        ends = _precedes(
            match, rf"{_CLAUSE_END}| (?:eu|voce|vc|nos|a|o|as|e|que|sobre|de manha|\w+(?:ei|ou|mos))\b"
        )
        if not (_follows(match, r"\bultima $") or (ends and _follows(match, r"\b(?:na|desde) $"))):
            return None
    back = (today.weekday() - weekday) % 7 or 7
    return [_days_back(today, back, back)]


def _period(match: _Match, today: date) -> list[Span] | None:
    unit = _UNITS.get(match["unit"], "weekend")
    if _precedes(match, _COMING) or _precedes(
        match, r" (?:of (?:the )?|in |d[aeo] |des )(?:\0|month|year|mes|ano)"
    ):
        return None
    back = 2 if match["earlier"] or match["earlier_after"] else int(bool(match["last"] or match["after"]))
    if unit == "day" or not (back or match["this"] or (unit == "weekend" and match["over"])):
        return None
    if unit == "year":
        return [(date(today.year - back, 1, 1), date(today.year - back, 12, 31))]
    if unit == "month":
        return _dated(*_month_back(today, back), None, today)
    if unit == "week":
        monday = today.weekday() + 7 * back
        return [_days_back(today, monday, monday - 6)]
    # On a weekday, "this weekend" and "last weekend" can both be the one that has just ended.
    saturday = (today.weekday() - 5) % 7
    saturday += 7 * (back if saturday < 2 else max(back - 1, 0))
    return [_days_back(today, saturday, saturday - 1)]


_NUMERIC = frozenset({"<digits>"})
_MONTH_CUES = frozenset(_MONTHS)
_UNIT_CUES = frozenset(_UNITS)
_LAST_WEEK = rf"(?:{_LAST}) (?:week|woche)|semana pas?sada"

# A rule runs only if the message has one of its cue words. The more specific rules come first.
_RULES: tuple[tuple[frozenset[str], str, Callable[[_Match, date], list[Span] | None]], ...] = (
    (
        _NUMERIC,
        rf"{_START}(?P<year>\d{{4}})([/-])(?P<month>\d\d?)\2(?P<day>\d\d?)(?:t\d[\d:.]*|{_END})",
        _unambiguous,
    ),
    (
        _NUMERIC,
        r"(?<!\d)(?:(?P<year>\d{4}) ?年 ?)?(?P<month>\d\d?)月(?: ?(?P<day>\d\d?)[日号])?",
        _unambiguous,
    ),
    (
        _NUMERIC,
        rf"{_START}(?P<day>\d\d?)(?P<mark>[./-])(?P<month>\d\d?)"
        rf"(?:(?P=mark)(?P<year>\d{{4}}|\d\d){_END}|(?P<dot>\.)(?!\w)|{_END})",
        _either_order,
    ),
    (_NUMERIC, rf"{_START}(?P<day>\d\d?)\. (?P<month>\d\d?)\. (?P<year>\d{{4}}){_END}", _unambiguous),
    (
        _MONTH_CUES,
        rf"(?<![\w#$€£])(?<!\d[.,:/]){_DAY}(?P<link> of | de |\. ?|[ /-]|(?<![a-z])){_MONTH}{_YEAR}",
        _day_and_month,
    ),
    (_MONTH_CUES, rf"\b{_MONTH}\.? (?:the )?{_DAY}(?![\w%]|[.:/]\d|,\d{{1,3}}\b){_YEAR}", _month_and_day),
    (_MONTH_CUES, rf"\b{_MONTH}{_YEAR}", _whole_month),
    (
        frozenset({"st", "nd", "rd", "th", "dia", "am", "vom", "dem"}),
        rf"\b(?:(?:on|since|from) the (?=\d\d?[snrt])|(?:no|do|desde o|el|del) dia |(?<!\bi )(?:am|vom|seit dem) "
        rf"(?=\d\d?\.))(?P<day>\d\d?){_SUFFIX}?{_END}\.?(?P<last>{_OF} (?:(?:{_LAST}) mon(?:th|ats?)|mes pas?sado))?",
        _day_of_month,
    ),
    (
        frozenset({"ago", "back", "atras"}),
        rf"(?<![\w-])(?<!\d[.,])(?<![nrf]ty )(?<!nt[ea] e ){_COUNT} (?:ago|back|atras)\b",
        _ago,
    ),
    (frozenset({"ha", "faz", "vor", "hace"}), rf"\b(?:ha|faz|vor|hace) {_ABOUT}{_COUNT}", _ago),
    (_UNIT_CUES, rf"\b(?:last|past|ultim[oa]s|letzten|vergangenen) {_COUNT}", _recent),
    (
        frozenset(_WEEKDAYS),
        rf"\b(?P<week_first>(?:{_LAST_WEEK}),? (?:on |am |na |no |el )?)?(?P<name>{'|'.join(_WEEKDAYS)})"
        rf"(?P<feira>[ -]feira)?\b(?P<week>{_OF} (?:{_LAST_WEEK})\b)?",
        _weekday,
    ),
    (
        frozenset(re.findall("[a-z]{3,}", " ".join(_DAYS_BACK))) - {"the", "this"},
        rf"\b(?:{'|'.join(_DAYS_BACK)})\b",
        _near_day,
    ),
    (
        _UNIT_CUES,
        rf"\b(?:(?P<earlier>vorletzte[nmrs]?) |(?P<last>{_LAST}) |(?P<this>{_THIS}) "
        r"|(?P<over>(?:over|on|at|during) the|am|no|el) )?"
        rf"(?P<unit>(?:fim|final|fin) de semana|{'|'.join(_UNITS)})\b"
        r"(?:(?P<earlier_after> before last| retrasad[oa]| antepasad[oa])\b|(?P<after> pas?sad[oa])\b)?",
        _period,
    ),
)
