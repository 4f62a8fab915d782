"""Keeps what users, tools and documents say from passing for a context's own headings and records.

A line that reads like one of ours gets "> " in front. All other text stays as it is.
"""

import re
import unicodedata

from tembory_nodes.contract.values import compact, one_line

FROM_MEMORY, END_OF_MEMORY = "[From memory", "[End of memory]"

# How the lines that `memory/formats.py` writes begin, once `_LookalikeTable` has been applied.
_INSERTS = r"\[ ?(?:attached|partial) ?:"
_HEADINGS = (
    r"\[ ?(?:from memory|end of memory|another conversation|t\d+[, ]|(?:[^\]]{0,200}, )?\w{3} \d{4}-\d\d-\d\d)"
    r"|\[ ?written by .{0,200}colleague"
    r"|(?:current facts|corrections|summary of earlier turns|actions on record|recalled turns) ?[:(]"
    r"|turns just before those above|what the user said for good|memory of this conversation ?[.:]"
    r"|the next message is from|today is \w{3} \d{4}-|pending ?:[ *_]*$|objective ?:|not shown ?: \d"
    r"|record of .{0,700}?: ?(?:given|got)"
    r"|- .*: (?:done|still running|outcome unknown|waits for a person|approved, and).{0,40}\(\d{4}-\d\d-\d\d"
)
_LABELS = r"(?:user|attached|document|colleague) [^:]{0,200}:|(?:user|assistant|colleague):|tool .*->"
_SPEAKER = r"\[[^\]]{1,200}\](?!\()"

# Which lines could pass for ours depends on where the text will stand.
IN_A_FIELD = re.compile(_INSERTS)
IN_A_MESSAGE = re.compile(f"{_INSERTS}|{_HEADINGS}")
IN_A_GROUP_MESSAGE = re.compile(f"{_INSERTS}|{_HEADINGS}|{_SPEAKER}")
IN_A_TRANSCRIPT = re.compile(f"{_INSERTS}|{_HEADINGS}|{_LABELS}")

_LOOKALIKES = dict(
    zip(
        "АВЕЅІЈКМНОРСТХУаеѕіјорсхуԁһΑΒΕΖΗΙΚΜΝΟΡΤΥΧοιυνı‐‑‒–—−꞉∶։",
        "abesijkmhopctxyaesijopcxydhabezhikmnoptyxoiuvi------:::",
        strict=True,
    )
)
_BLANKS = "\u115f\u1160\u3164\uffa0\u2800"  # Letters that show as a space, or as nothing.
_NAME_BREAKERS = re.compile(r': |:$|->|[|{"\[\]]')


class _LookalikeTable(dict[int, str]):
    """What each character reads as, for `str.translate`."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        if character.isspace() or character in _BLANKS:
            read = " " if character.isspace() else "\0"
        else:
            parts = (_LOOKALIKES.get(part, part) for part in unicodedata.normalize("NFKD", character))
            read = "".join(part for part in parts if unicodedata.category(part)[0] not in "CM").casefold()
        if code < 0x10000:  # Caching only these keeps the table small.
            self[code] = read
        return read


_LOOKALIKE_TABLE = _LookalikeTable()
_DECORATION = " #*_\0"
# Every read checks every line, so these two patterns quickly clear most lines by their first letters.
_STARTS = (
    "curr|coll|corr|summ|acti|reca|turn|what|memo|the |toda|pend|obje|reco|not |user|atta|docu|assi|tool"
)
_is_clear = re.compile(rf"(?ai)(?![ #*_\[-]|{_STARTS})[ -~]{{4}}|the [a-mo-z]|- [ -')-~]*\n?\Z|\n").match
_could_be_ours = re.compile(rf"\[|- |{_STARTS}|.{{0,3}}(?:\0|\Z)").match


def quoted(text: str, ours: re.Pattern[str] = IN_A_MESSAGE, *, is_led: bool = False) -> str:
    """Quote the lines that match `ours`. With `is_led`, the first line follows a label of ours and is left alone."""
    lines = text.splitlines(keepends=True)
    for number in range(is_led, len(lines)):
        if not _is_clear(line := lines[number]) and _reads_as(ours, line):
            lines[number] = f"> {line}"
    return "".join(lines)


def as_name(name: str) -> str:
    """A name for use inside a line of ours. It gets quotes if it could be mistaken for the rest of that line."""
    if _NAME_BREAKERS.search(name.translate(_LOOKALIKE_TABLE).replace("\0", " ")) and name.isprintable():
        return compact(name)
    return one_line(name)


def _reads_as(ours: re.Pattern[str], line: str) -> bool:
    if not _could_be_ours(" ".join(line[:24].translate(_LOOKALIKE_TABLE).lstrip(_DECORATION).split())):
        return False
    read = line.translate(_LOOKALIKE_TABLE)
    ways = {read.replace("\0", ""), read.replace("\0", " ")}
    return any(ours.match(" ".join(way.lstrip(_DECORATION).split())) for way in ways)
