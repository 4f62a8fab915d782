"""Finds the identifiers that a later tool call may need word for word: order numbers, codes, e-mail addresses."""

import re
from collections.abc import Iterator
from typing import Any

from tembory_nodes.contract.values import json_or

_MAX_ID_CHARS = 100
# A token with a digit or an @, or a code of five or more capitals. The look-behind keeps this linear.
_CANDIDATE = re.compile(
    r"(?<![\w.+@:/#-])[#:/.+-]*((?=[\w.+-]{0,64}[\d@])\w+(?:[.+@:/-]\w+)*|[A-Z]{5,12}\b)", re.ASCII
)
_QUANTITY = re.compile(
    r"\d{1,3}|(19|20)\d\d|\d+[.,]\d+|\d+(st|nd|rd|th|s|am|pm|[a-z]{1,2})|\d{1,2}(:\d\d)+[\w+]{0,3}"
    r"|\d{1,4}[-./]\d\d?[-./]\d{1,4}(T.*)?"
    # Ranges and fractions, such as 7-9 or 24/7, sizes, and words such as 30-day.
    r"|\d{1,3}([.:]\d\d?)?([ap]m)?[-/x]\d{1,3}([.:]\d\d?)?[a-z]{0,2}|\d{1,3}(st|nd|rd|th)?(-[a-z]{3,})+"
)
_ID_FIELD = re.compile(
    r"(^|[_ -])(id|ref|reference|code|number|no|sku|key)s?$|[a-z](Id|ID|Ref|Code|Number)s?$"
)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)")


def ids_in_text(text: str) -> Iterator[str]:
    if "\\" in text:
        text = _ESCAPE.sub(" ", text)
    # Most words are plain lower case. Dropping them first is faster than letting the pattern skip them.
    unusual = " ".join([word for word in text.split() if not (word.isalpha() and word.islower())])
    for token in _CANDIDATE.findall(unusual):
        if 3 <= len(token) <= _MAX_ID_CHARS and not _QUANTITY.fullmatch(token):
            yield token


def ids_in_value(value: Any) -> Iterator[str]:
    """The ids in a JSON value. Outer fields come first, since they name the record and inner ones only its details."""
    level: list[tuple[str, Any]] = [("", value)]
    while level:
        deeper: list[tuple[str, Any]] = []
        for field, item in level:
            if isinstance(item, str) and item.startswith(("{", "[")):
                item = json_or(item, item)
            if isinstance(item, dict):
                # A map of records is often keyed by their ids.
                yield from ids_in_text(
                    " ".join(key for key, inner in item.items() if isinstance(inner, dict))
                )
                deeper += item.items()
            elif isinstance(item, list):
                deeper += ((field, inner) for inner in item)
            else:
                yield from _ids_in_field(field, item)
        level = deeper


def _ids_in_field(field: str, value: Any) -> Iterator[str]:
    """In a field that is named like an id, any single word is one. Elsewhere, a short number is only an amount."""
    if type(value) not in (str, int):
        return
    text = str(value)
    if (
        len(text) <= _MAX_ID_CHARS
        and text.split() == [text]
        and text.isprintable()
        and _ID_FIELD.search(field)
    ):
        yield text
    elif isinstance(value, str) or len(text) > 4:
        yield from ids_in_text(text)
