"""Finds what a later tool call may need word for word: order numbers, codes, e-mail addresses."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_MAX_CHARS = 100
# A token with a digit or an @, or a code of five or more capitals. The look-behind keeps this linear.
_CANDIDATE = re.compile(
    r"(?<![\w.+@:/#-])[#:/.+-]*((?=[\w.+-]{0,64}[\d@])\w+(?:[.+@:/-]\w+)*|[A-Z]{5,12}\b)", re.ASCII
)
_QUANTITY = re.compile(
    r"\d{1,3}|(19|20)\d\d|\d+[.,]\d+|\d+(st|nd|rd|th|s|am|pm|[a-z]{1,2})|\d{1,2}(:\d\d)+[\w+]{0,3}"
    r"|\d{1,4}[-./]\d\d?[-./]\d{1,4}(T.*)?"
)
_ID_FIELD = re.compile(
    r"(^|[_ -])(id|ref|reference|code|number|no|sku|key)s?$|[a-z](Id|ID|Ref|Code|Number)s?$"
)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)")


def in_text(text: str) -> Iterator[str]:
    if "\\" in text:
        text = _ESCAPE.sub(" ", text)
    # Most words are plain ones, and the pattern is slow to pass them by.
    unusual = " ".join([word for word in text.split() if not (word.isalpha() and word.islower())])
    for token in _CANDIDATE.findall(unusual):
        if 3 <= len(token) <= _MAX_CHARS and not _QUANTITY.fullmatch(token):
            yield token


def in_value(value: Any) -> Iterator[str]:
    """Outer fields come first, since they name the record itself and inner ones only its details."""
    level: list[tuple[str, Any]] = [("", value)]
    while level:
        deeper: list[tuple[str, Any]] = []
        for field, item in level:
            item = _parsed(item)
            if isinstance(item, dict):
                # A map of records is often keyed by their ids.
                yield from in_text(" ".join(key for key, inner in item.items() if isinstance(inner, dict)))
                deeper += item.items()
            elif isinstance(item, list):
                deeper += ((field, inner) for inner in item)
            else:
                yield from _in_field(field, item)
        level = deeper


def _parsed(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _in_field(field: str, value: Any) -> Iterator[str]:
    """In a field that is named like an id, any one word counts. Elsewhere, a short number is an amount."""
    if type(value) not in (str, int):
        return
    text = str(value)
    if len(text) <= _MAX_CHARS and text.split() == [text] and text.isprintable() and _ID_FIELD.search(field):
        yield text
    elif isinstance(value, str) or len(text) > 4:
        yield from in_text(text)
