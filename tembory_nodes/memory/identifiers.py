"""Finds what a later tool call may need word for word: order numbers, codes, e-mail addresses."""

import re
from collections.abc import Iterator
from typing import Any

_MAX_CHARS = 100
# A token with a digit or an @, or a code of five or more capitals. The look-behind keeps this linear.
_CANDIDATE = re.compile(
    r"(?<![\w.+@:/#-])[#:/.+-]*((?=[\w.+-]{0,64}[\d@])\w+(?:[.+@:/-]\w+)*|[A-Z]{5,12}\b)", re.ASCII
)
_QUANTITY = re.compile(
    r"\d{1,3}|(19|20)\d\d|\d+[.,]\d+|\d+(st|nd|rd|th|s|am|pm|[a-z]{1,2})|\d{1,2}(:\d\d)+\w{0,2}"
    r"|\d{1,4}[-./]\d\d?[-./]\d{1,4}(T.*)?"
)
_ID_FIELD = re.compile(
    r"(^|[_ -])(id|ref|reference|code|number|no|sku|key)s?$|[a-z](Id|ID|Ref|Code|Number)s?$"
)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)")


def in_text(text: str) -> Iterator[str]:
    if "\\" in text:
        text = _ESCAPE.sub(" ", text)
    for token in _CANDIDATE.findall(text):
        if 3 <= len(token) <= _MAX_CHARS and not _QUANTITY.fullmatch(token):
            yield token


def in_value(value: Any, field: str = "") -> Iterator[str]:
    """In a field that is named like an id, any short word or number counts."""
    if isinstance(value, dict):
        for key, item in value.items():
            if isinstance(item, dict):  # A map of records is often keyed by their ids.
                yield from in_text(key)
            yield from in_value(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from in_value(item, field)
    elif isinstance(value, str) or type(value) is int:
        text = str(value)
        if (
            len(text) <= _MAX_CHARS
            and text.split() == [text]
            and text.isprintable()
            and _ID_FIELD.search(field)
        ):
            yield text
        else:
            yield from in_text(text)
