"""Finds the sentences of a user's message that should hold in every later reply."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache, reduce
from itertools import islice, pairwise
from operator import or_
from typing import NamedTuple

from tembory_nodes.store.search import statement_cues as cues
from tembory_nodes.store.terms import fold

MAX_STATEMENT_CHARS = 400
MAX_STATEMENTS = 12
# Only this much of each end of a long message is read, which also bounds the work of every pattern.
_EDGE_CHARS = 1500
_LEAD_IN_CHARS = 150
_MAX_MEETING_WORDS = 18
_MAX_WORD_CHARS = 48  # Bounds the cache of words.

_LAYOUT = re.compile(r"""[\n`~>|{}/<\["]""")
_FENCE = re.compile(r"```|~~~")
_FORWARDED = re.compile(rf"^[-_ ]*(?:{cues.MAIL_HEADERS})", re.IGNORECASE | re.MULTILINE)
_PASTE = re.compile(rf"\b(?:{cues.PASTE_LEAD_INS})\b[^:.,!?\n]{{0,40}}:(?=\s)", re.IGNORECASE)
_FOREIGN_LINE = re.compile(r"""\s*(?:[>|{}]|//|/\*|</?[a-zA-Z!?]|\[\s*["{\[]|"[^"]*"\s*:)""")
# A short quotation is usually a name or a word that the user is talking about.
_QUOTATION = re.compile(
    r"""["“„«][^"“”„«»]*["”“»]|`[^`]*`|\{[^{}]*\}|<(\w+)[^<>]*>[^<>]*</\1>|(?<!\w)['‘][^'‘’]{25,}['’](?!\w)"""
)
_QUOTATION_MARK = re.compile(r"""["“„«`{<‘'](?<!\w')""")
_SENTENCE_END = re.compile(r"""[.!?…\n](?:(?<=\n)|["”»')]{0,3}(?=\s|$))""")
_ABBREVIATION = re.compile(
    rf"(?:\b(?:{cues.ABBREVIATIONS})|\b[a-z]\. ?[a-z]|\b[zd]|\b(?:im|am|ab|bis|vom|zum|dem|der) \d\d?)$",
    re.IGNORECASE,
)
_APOSTROPHE = re.compile("[’‘´ʼ]")
_SYMBOL = re.compile(r"[^\w\x00-\x7f]")
_SYMBOL_MEANINGS = {"€": "$", "£": "$", "–": ",", "—": ","}
# Bytes translate several times faster than text, and this runs on every write.
_SEPARATORS = b'\0"#%&*+-/<=>@[\\]^{|}~'
_PUNCTUATION = bytes.maketrans(b";:.!()" + _SEPARATORS, b"," * 6 + b" " * len(_SEPARATORS))
_CLAUSE_END = re.compile(r"[,;:–—] ")
_DANGLING = re.compile(rf"(?:{cues.DANGLING})(?: (?:,|please|ok|bitte|por favor))* ?$")


class _Rule(NamedTuple):
    source: str
    opens_clause: bool
    may_be_one_off: bool


def lasting_statements(message: str) -> list[str]:
    """The standing instructions, preferences, needs and their retractions in what a user typed.

    Each is an exact substring of at most `MAX_STATEMENT_CHARS`. They come in order, `MAX_STATEMENTS` at most.
    """
    if ":" in message and (lead_in := _PASTE.search(message, 0, _EDGE_CHARS)):
        message = message[: lead_in.end() - 1]
    passages = (
        _own_passages(message) if len(message) > 2 * _EDGE_CHARS or _LAYOUT.search(message) else [message]
    )
    found = (statement for passage in passages for statement in _statements(passage))
    return list(islice(dict.fromkeys(found), MAX_STATEMENTS))


def _own_passages(message: str) -> Iterator[str]:
    """The stretches of text outside code, quoted lines, markup and forwarded mail."""
    for start, end in _edges(message):
        fenced = (message.count("```", 0, start) + message.count("~~~", 0, start)) % 2
        for part in _FENCE.split(message[start:end])[fenced::2]:
            mail = _FORWARDED.search(part) if "\n" in part else None
            yield from _unquoted(part[: mail.start()] if mail else part)
            if mail:
                return


def _edges(message: str) -> list[tuple[int, int]]:
    size = len(message)
    if size <= 2 * _EDGE_CHARS:
        return [(0, size)]
    # Half a sentence can say the opposite of the whole, so cut between sentences where there are any.
    head = [end.end() for end in _SENTENCE_END.finditer(message, 0, _EDGE_CHARS)]
    start = size - _EDGE_CHARS
    if _FOREIGN_LINE.match(message[message.rfind("\n", 0, start) + 1 : start][:200]):
        start = message.find("\n", start) + 1 or size
    elif (end := _SENTENCE_END.search(message, start)) and end.end() < size - 1:
        start = end.end()
    return [(0, head[-1] if head else _EDGE_CHARS), (start, size)]


def _unquoted(text: str) -> Iterator[str]:
    lines: list[str] = []
    for line in text.split("\n"):
        if _FOREIGN_LINE.match(line):
            yield "\n".join(lines)
            lines = []
        else:
            lines.append(line)
    yield "\n".join(lines)


def _blank(quotation: re.Match[str]) -> str:
    """Hides a quotation from the rules without moving what follows it."""
    text = quotation[0]
    if text[0] not in "{<`" and text.count(" ") < 2:
        return text
    return "_".ljust(len(text) - 1) + ("." if text[-2] in ".!?" else " ")


def _sentences(text: str) -> list[tuple[int, int]]:
    spans, start = [], 0
    for end in _SENTENCE_END.finditer(text):
        if (
            end[0] == "."
            and end.end() < len(text)
            and _ABBREVIATION.search(text, max(end.start() - 7, 0), end.start())
        ):
            continue
        spans.append((start, end.end()))
        start = end.end()
    spans.append((start, len(text)))
    return [(start, end) for start, end in spans if text[start:end].strip()]


def _statements(passage: str) -> Iterator[str]:
    text = _QUOTATION.sub(_blank, passage) if _QUOTATION_MARK.search(passage) else passage
    spans = _sentences(text)
    taken = 0
    for number, (start, end) in enumerate(spans):
        while taken < end and (cue := _first_cue(words := _words(text[start:end]))) is not None:
            if end - start > MAX_STATEMENT_CHARS:
                first, last = _around_cue(text, start, end, cue)
            else:
                first, last = _with_neighbours(text, spans, number, words)
                first = max(first, taken)
            if statement := passage[first:last].strip():
                yield statement
            start = taken = last


def _with_neighbours(
    text: str, spans: list[tuple[int, int]], number: int, words: list[str]
) -> tuple[int, int]:
    """The sentence, with what it points at if it means nothing alone."""
    start, end = spans[number]
    announces = text[start:end].rstrip().endswith(":")
    if not announces and not (len(words) <= 10 and _DANGLING.search(" ".join(words))):
        return start, end
    if number and not announces:
        before = spans[number - 1][0]
        return (before if end - before <= MAX_STATEMENT_CHARS else start), end
    for place, (first, last) in enumerate(spans[number + 1 :]):
        listed = text[first:last].lstrip()[0] in "-*•"
        if last - start > MAX_STATEMENT_CHARS or (place and not listed):
            break
        end = last
    return start, end


def _around_cue(text: str, start: int, end: int, cue: int) -> tuple[int, int]:
    """The clauses of a run-on sentence around its word number `cue`."""
    at = start
    for chunk in re.finditer(r"\S+\s*", text[start:end]):
        at = start + chunk.start()
        cue -= len(_words(f" {chunk[0]}"))
        if cue < 0:
            break
    if at - start > _LEAD_IN_CHARS:
        pauses = [pause.end() for pause in _CLAUSE_END.finditer(text, at - _LEAD_IN_CHARS, at)]
        start = pauses[0] if pauses else text.find(" ", at - _LEAD_IN_CHARS, at) + 1 or at
    limit = start + MAX_STATEMENT_CHARS
    if end <= limit:
        return start, end
    pauses = [pause.start() for pause in _CLAUSE_END.finditer(text, at + _LEAD_IN_CHARS, limit)]
    space = text.rfind(" ", at + _LEAD_IN_CHARS, limit)
    return start, pauses[-1] if pauses else space if space > 0 else limit


def _words(sentence: str) -> list[str]:
    """Folded words with contractions spelled out, and a comma for every pause."""
    if not sentence.isascii():
        sentence = fold(_APOSTROPHE.sub("", sentence))
        sentence = _SYMBOL.sub(lambda symbol: _SYMBOL_MEANINGS.get(symbol[0], " "), sentence)
    text = fold(sentence).replace(" - ", ",").encode().translate(_PUNCTUATION, b"'`").decode()
    words = text.replace(",", " , ").replace("?", " ? ").replace("$", " $ ").split()
    if cues.SPELLINGS.keys().isdisjoint(words):
        return words
    return " ".join([cues.SPELLINGS.get(word, word) for word in words]).split()


def _first_cue(words: list[str]) -> int | None:
    """The number of the word at which a rule first matches, or else at which kinds of words begin to meet."""
    text = " ".join(words) + " , "
    at, opening, previous = 0, True, ""
    kinds = []
    for number, word in enumerate(words):
        patterns, kind, opening = _read(word[:_MAX_WORD_CHARS], opening)
        at += len(word) + 1
        if patterns and previous not in cues.SUPPOSING:
            for pattern, may_be_one_off in patterns:
                if pattern.match(text, at) and not (may_be_one_off and _is_one_off(text, at)):
                    return number
        kinds.append(kind)
        previous = word
    return _first_meeting(words, kinds)


def _first_meeting(words: list[str], kinds: list[int]) -> int | None:
    """Where kinds of words first meet. Words far apart meet by chance, so a long sentence is read by clauses."""
    if len(words) <= _MAX_MEETING_WORDS:
        return 0 if _meet(reduce(or_, kinds, 0)) else None
    pauses = [number for number, word in enumerate(words) if word == ","]
    for start, end in pairwise([0, *pauses, len(words)]):
        if end - start <= _MAX_MEETING_WORDS and _meet(reduce(or_, kinds[start:end], 0)):
            return start + 1 if start else 0
    return None


@lru_cache(maxsize=4096)
def _meet(kinds: int) -> bool:
    return any(kinds & (needed | barred) == needed for needed, barred in _meetings())


@lru_cache(maxsize=16384)
def _read(word: str, opening: bool) -> tuple[tuple[tuple[re.Pattern[str], bool], ...], int, bool]:
    """The rules a word can start, its kinds as bits, and whether the next word opens a clause.

    A rule is compiled when its first word is first met, since most processes meet few of them.
    """
    sources: dict[bool, list[str]] = {}
    for rule in _rules_by_lead().get(word, ()):
        if opening or not rule.opens_clause:
            sources.setdefault(rule.may_be_one_off, []).append(rule.source)
    kinds = (
        1 << bit
        for bit, (name, pattern) in enumerate(_kinds().items())
        if (opening or name[0] != "^") and pattern.match(f"{word} ")
    )
    return (
        tuple((_compile("|".join(group)), may_be_one_off) for may_be_one_off, group in sources.items()),
        sum(kinds),
        word in cues.CLAUSE_OPENERS or (opening and word in cues.FILLERS),
    )


def _is_one_off(text: str, at: int) -> bool:
    clause = text[text.rfind(",", 0, at) + 1 : text.find(",", at)]
    return bool(_compile("{one_off}").search(f" {clause}")) and not _compile("{for_good}").search(f" {text}")


@cache
def _rules_by_lead() -> dict[str, list[_Rule]]:
    rules: dict[str, list[_Rule]] = {}
    for table in cues.RULES:
        for line in _entries(table):
            marks = line[: len(line) - len(line.lstrip("^? "))]
            leads, _, rest = line[len(marks) :].partition(" ")
            rule = _Rule(rest or r"\S+", "^" in marks, "?" in marks)
            for lead in _expand(leads).replace("(", "").replace(")", "").split("|"):
                rules.setdefault(lead, []).append(rule)
    return rules


@cache
def _kinds() -> dict[str, re.Pattern[str]]:
    pairs = (line.split(" = ", 1) for line in _entries(cues.KINDS))
    return {name: _compile(source) for name, source in pairs}


@cache
def _meetings() -> list[tuple[int, int]]:
    bits = {name.lstrip("^"): 1 << bit for bit, name in enumerate(_kinds())}
    sides = (line.split(" - ") for line in _entries(cues.MEETINGS))
    return [
        (sum(bits[name] for name in needed.split()), sum(bits[name] for name in barred.split()))
        for needed, barred in sides
    ]


@cache
def _compile(source: str) -> re.Pattern[str]:
    source = _expand(source).replace("~ ", r"(?:[^ ,]+ ){0,4}?").replace("… ", r"(?:[^ ]+ ){0,12}?")
    source = re.sub(r"\((?!\?)", "(?:", source.replace("%", r"\w{0,24}"))
    return re.compile(rf"(?:{source})(?= )")


def _expand(source: str) -> str:
    return re.sub(r"\{([a-z_]+)\}", lambda name: f"({_expand(_word_lists()[name[1]])})", source)


@cache
def _word_lists() -> dict[str, str]:
    pairs = (line.split(" = ", 1) for table in cues.WORDS for line in _entries(table))
    return dict(pairs)


def _entries(table: str) -> list[str]:
    lines = re.sub(r"\n +", " ", re.sub(r"\\\n +|\n +(?=\|)", "", table)).split("\n")
    return [line for line in lines if line and not line.startswith("#")]
