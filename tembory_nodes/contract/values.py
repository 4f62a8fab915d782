"""JSON values: making them, reading them, measuring them and making them safe to send."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from difflib import get_close_matches
from functools import cache, partial
from typing import Annotated, Any
from zoneinfo import available_timezones

from pydantic import AfterValidator
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from tembory_nodes.contract.errors import InvalidInput, LimitExceeded, NoConversationId

# Python's own JSON codec recurses, so no setting can allow more than this.
DEPTH_CEILING = 400

compact: Callable[[Any], str] = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_SURROGATE = re.compile("[\ud800-\udfff]")
_MOST_BITS = 14_280  # Python prints no integer of more than 4,300 digits.
_SCALARS = frozenset({str, int, float, bool, type(None)})


def fast_compact(value: Any) -> str:
    """`compact` at four times the speed. The two give the same text unless the value holds a float."""
    try:
        return to_json(value).decode()
    except PydanticSerializationError:  # A lone surrogate, or very deep nesting.
        return compact(value)


def payload_chars(payload: Any) -> int:
    """The size that a budget caps."""
    return len(payload if isinstance(payload, str) else compact(payload))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else compact(value)


def one_line(value: Any) -> str:
    """Data that spans lines is quoted, so that it can't pass for a speaker or a heading."""
    text = as_text(value)
    if text.isprintable():
        return text
    return " ".join((compact(text) if isinstance(value, str) else text).splitlines())


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def check_depth(value: Any, limit: int) -> None:
    level = [value]
    for _ in range(limit + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return
        level = [
            child for item in containers for child in (item.values() if isinstance(item, dict) else item)
        ]
    raise _too_deep(limit)


def _too_deep(limit: int) -> LimitExceeded:
    return LimitExceeded(
        f"A value is nested more than {limit} levels deep (max_json_depth). Flatten it, or pass it as text.",
        limit="max_json_depth",
    )


def to_json_value(value: Any, depth: int = 0) -> Any:
    """A copy made of JSON types only. Dates, decimals, tuples, dataclasses and models are converted."""
    if type(value) is int and value.bit_length() > _MOST_BITS:
        raise InvalidInput("A number with thousands of digits can't be written as JSON. Pass it as text.")
    if type(value) in _SCALARS:
        return value
    if depth >= DEPTH_CEILING:
        raise _too_deep(DEPTH_CEILING)
    if isinstance(value, Mapping):
        return {as_text(to_json_value(key)): to_json_value(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item, depth + 1) for item in value]
    if not isinstance(value, Iterator):  # Converting a generator or a file would use it up.
        with suppress(ValueError):
            return to_jsonable_python(value, bytes_mode="base64")
    raise InvalidInput(f"A value of type {type(value).__name__} is not JSON. Convert it first.")


def has_surrogate(text: str) -> bool:
    return not text.isascii() and _SURROGATE.search(text) is not None


def sendable(value: Any) -> Any:
    """Replace what strict JSON in UTF-8 can't carry: lone surrogates, NaN and the infinities."""
    if isinstance(value, str):
        return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {sendable(key): sendable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [sendable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return compact(value)
    return value


def strict_json(value: Any, default: Callable[[Any], Any] | None = None) -> bytes:
    """JSON that any program can read: NaN becomes text, and a lone surrogate U+FFFD."""
    encode = partial(json.dumps, ensure_ascii=False, separators=(",", ":"), default=default)
    try:
        return encode(value, allow_nan=False).encode()
    except ValueError:
        return encode(sendable(json.loads(encode(value)))).encode()


def fast_strict_json(value: Any) -> bytes:
    """`strict_json` at four times the speed. The two may spell a float differently."""
    try:
        return to_json(value, inf_nan_mode="strings")
    except PydanticSerializationError:
        return strict_json(value)


def json_or(default: Any, text: str | bytes) -> Any:
    """The value that the text spells, or `default` if it is no JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return default


def at_path(value: Any, *path: str | int, default: Any = None, each: bool = False) -> Any:
    """The value at a path such as `"messages", -1, "text"` or `"messages.0.text"`, or else `default`.

    A key with a dot in it wins over the path that it spells. With `each`, a list on the way is not
    indexed: it gives one value per element. The guard's stored argument hash depends on both rules.
    """
    for number, step in enumerate(path):
        if isinstance(value, Mapping) and step in value:
            value = value[step]
        elif each and isinstance(value, list):
            return [at_path(item, *path[number:], default=default, each=True) for item in value]
        elif isinstance(step, str) and "." in step:
            return at_path(value, *step.split(".", 1), *path[number + 1 :], default=default, each=each)
        elif isinstance(value, list) and _is_index(step, len(value)):
            value = value[int(step)]
        else:
            return default
    return value


def _is_index(step: str | int, length: int) -> bool:
    return (isinstance(step, int) or step.isdecimal()) and -length <= int(step) < length


def check_name(name: object, what: str, limit: int = 512, setting: str | None = None) -> str:
    """Refuse an id that is blank, too long, or no valid text to PostgreSQL."""
    if not isinstance(name, str) or not name.strip():
        raise InvalidInput(f"The {what} must be text that is not blank.")
    if len(name) > limit:
        named = f" ({setting})" if setting else ""
        raise LimitExceeded(
            f"The {what} has {len(name):,} characters; the limit is {limit:,}{named}. Pass a hash of it.",
            limit=setting,
        )
    if "\0" in name or has_surrogate(name):
        raise InvalidInput(f"The {what} holds a NUL or a lone surrogate. Remove it.")
    return name


def check_conversation_id(given: object, limit: int) -> str:
    """Refuse what a template leaves for a missing value, such as "undefined": strangers would share that memory."""
    name = str(given) if type(given) is int else given
    name = check_name(name, "conversation id", limit, "max_conversation_id_chars")
    if name.strip().lower() in ("undefined", "null", "none", "nan", "[object object]") or "{{" in name:
        raise NoConversationId(f"{name[:80]!r} is no conversation id. Check the expression that made it.")
    return name


def in_utc(moment: datetime) -> datetime:
    try:
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except OverflowError:
        raise InvalidInput("The time is out of range.") from None


def in_zone(moment: datetime, zone: tzinfo) -> datetime:
    try:
        return moment.astimezone(zone)
    except OverflowError:  # In the first or last hours that a datetime can hold.
        return moment


Json = Annotated[Any, AfterValidator(lambda value: to_json_value(value))]
JsonObject = Annotated[dict[Any, Any], AfterValidator(lambda value: to_json_value(value))]
Name = Annotated[str, AfterValidator(lambda name: check_name(name, "name"))]
Moment = Annotated[datetime, AfterValidator(in_utc)]


@cache
def _zones() -> set[str]:
    return available_timezones() - {"localtime"}  # That one would differ between machines.


def check_timezone(name: str) -> str:
    if name != "UTC" and name not in _zones():
        similar = get_close_matches(str(name), _zones(), 1, 0.5) or ["Europe/Berlin"]
        raise InvalidInput(
            f"There is no time zone {str(name)[:80]!r}. Use an IANA name, such as {similar[0]}."
        )
    return name


def with_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, Mapping):
        return {key: with_leaves(child, change) for key, child in value.items()}
    return [with_leaves(child, change) for child in value] if isinstance(value, list) else change(value)
