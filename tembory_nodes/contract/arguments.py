"""A call's arguments as they reach the tool, in JSON: with its defaults filled in and its values converted.

The guard compares these, so nothing in them may differ between two runs of one call. A default that is made
anew each time, such as an id or the time, is therefore left out.
"""

import dataclasses
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import cache
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr, TypeAdapter
from pydantic.fields import FieldInfo

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import at_path, compact, json_or, to_json_value

_ABSENT: Any = object()
# Matches the JSON of a time or a UUID. A default such as `at=datetime.now()` differs in each process.
_FLEETING = re.compile(r'"\d{4}-\d\d-\d\d[T ]\d.*"|"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"|1\d{9}\.\d+')
_SCHEMA_LEVELS = 32
_JSON_TYPES = {
    "null": type(None), "boolean": bool, "integer": int, "number": float, "string": str, "array": list,
    "object": dict,
}  # fmt: skip


def by_value(value: Any, sent: Any) -> Any:
    """The validated `value` as JSON. Wherever it has no faithful JSON form, what was `sent` is used instead."""
    if isinstance(value, Secret | SecretStr | SecretBytes):  # Every secret serializes as the same asterisks.
        return sent
    if isinstance(value, BaseModel) and type(value).__pydantic_root_model__:
        return by_value(vars(value)["root"], sent)
    if (fields := _fields_of(value)) is not None:
        values = {name: getattr(value, name, _ABSENT) for name in fields}
        values |= getattr(value, "model_extra", None) or {}
        return by_fields(fields, values, sent, getattr(value, "model_fields_set", ()))
    if isinstance(value, Mapping):
        return by_fields({}, value, sent)
    if isinstance(value, list | tuple):
        parts = sent if isinstance(sent, list | tuple) and len(sent) == len(value) else [_ABSENT] * len(value)
        items = list(map(by_value, value, parts))
        return sent if any(item is _ABSENT for item in items) else items
    try:
        plain = to_json_value(_without_trailing_zeros(value) if isinstance(value, Decimal) else value)
    except InvalidInput:
        return sent
    if isinstance(value, set | frozenset):
        return sorted(plain, key=compact)
    is_made_up = sent in (None, _ABSENT) or (isinstance(sent, str) and not re.search(r"\d", sent))
    return sent if is_made_up and is_fleeting(plain) else plain


def by_fields(
    fields: Mapping[str, FieldInfo], values: Mapping[Any, Any], sent: Any, supplied: Collection[str] = ()
) -> dict[Any, Any]:
    """The validated values of an object, each under the name by which a model knows it."""
    received = {}
    for name, value in values.items():
        names = list(_names(name, field := fields.get(name)))
        given = _given(sent, names)
        if given is _ABSENT and name not in supplied and field and _is_made_anew(field, value):
            continue
        if (plain := by_value(value, given)) is not _ABSENT:
            received[names[0]] = plain
    return received


def by_schema(sent: Any, schema: Any) -> Any:
    """Convert the arguments and fill in their defaults, by a JSON Schema. What does not fit it stays as it is."""

    def receive(value: Any, part: Any, levels: int, fills: bool = True) -> Any:
        options = list(_options(part, schema)) if levels else []
        value = _converted(value, {kind for option in options for kind in _types(option)})
        fitting = [option for option in options if _type_of(value) in (_types(option) or _JSON_TYPES)]
        if len(fitting) != 1:
            return value
        [part] = fitting
        if isinstance(value, list):
            return [receive(item, part.get("items"), levels - 1, fills) for item in value]
        if not isinstance(value, dict) or not isinstance(properties := part.get("properties"), dict):
            return value
        received = {
            name: receive(item, properties.get(name), levels - 1, fills) for name, item in value.items()
        }
        for name in (name for name in properties if name not in value):
            default = at_path(properties[name], "default", default=_ABSENT)
            # Inside a default, further objects are not filled in. That would never end for a recursive
            # schema.
            if (
                default is not _ABSENT
                and not is_fleeting(default)
                and (fills or not isinstance(default, dict))
            ):
                received[name] = receive(default, properties[name], levels - 1, fills=False)
        return received

    return receive(sent, schema, _SCHEMA_LEVELS)


def python_types(arguments: Mapping[Any, Any]) -> set[str]:
    """What JSON would not keep of each argument, such as `'amount': Decimal`. A tuple counts as a list."""
    found = ((name, kind) for name, value in arguments.items() for kind in _types_within(value))
    return {f"{name!a:.60}: {kind:.60}" for name, kind in found}


def _types_within(value: Any, levels: int = _SCHEMA_LEVELS) -> Iterator[str]:
    parts: Iterable[Any] = ()
    if isinstance(value, Mapping):
        yield from (f"{type(key).__name__} key" for key in value if type(key) is not str)
        parts = value.values()
    elif isinstance(value, list | tuple | set | frozenset):
        parts = value
    elif (fields := _fields_of(value)) is not None:
        parts = (getattr(value, name, None) for name in fields)
    if not _type_of(value) and type(value) is not tuple and not isinstance(value, Mapping):
        yield type(value).__name__
    for part in parts if levels else ():
        yield from _types_within(part, levels - 1)


def is_fleeting(value: Any) -> bool:
    with suppress(InvalidInput):
        return _FLEETING.fullmatch(compact(to_json_value(value))) is not None
    return False


def _fields_of(value: Any) -> Mapping[str, FieldInfo] | None:
    if isinstance(value, BaseModel):
        return type(value).model_fields
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return None
    return {field.name: FieldInfo.from_annotated_attribute(Any, field) for field in dataclasses.fields(value)}


def _names(name: Any, field: FieldInfo | None) -> Iterator[Any]:
    aliases = getattr(field.validation_alias, "choices", [field.validation_alias]) if field else ()
    yield from (alias for alias in aliases if isinstance(alias, str))
    yield name


def _given(sent: Any, names: list[Any]) -> Any:
    spellings = (*names, str(names[0])) if isinstance(sent, Mapping) else ()
    return next((sent[name] for name in spellings if name in sent), _ABSENT)


def _is_made_anew(field: FieldInfo, value: Any) -> bool:
    """Whether the field's default factory may give another value on each call.

    It is trusted not to if its value is empty, is a model with defaults of its own, or is a literal.
    """
    if field.default_factory is None or (isinstance(value, list | dict | set | tuple) and not value):
        return False
    if field.default_factory is type(value) and _fields_of(value) is not None:
        return False
    code = getattr(field.default_factory, "__code__", None)
    return code is None or bool(code.co_names or code.co_freevars)


def _without_trailing_zeros(number: Decimal) -> str:
    text = str(number)
    return text.rstrip("0").removesuffix(".") if "." in text and "E" not in text else text


def _options(part: Any, root: Any, hops: int = 4) -> Iterator[dict[str, Any]]:
    """The plain schemas that a part stands for, through references and unions."""
    if not isinstance(part, dict) or not hops:
        return
    branches = part.get("anyOf") or part.get("oneOf") or part.get("allOf")
    if isinstance(reference := part.get("$ref"), str):
        yield from _options(at_path(root, *reference.split("/")[1:]), root, hops - 1)
    elif isinstance(branches, list) and "properties" not in part:
        for branch in branches[:16]:
            yield from _options(branch, root, hops - 1) if branch else [{}]
    else:
        yield part


def _types(option: dict[str, Any]) -> list[str]:
    named = option.get("type")
    return [kind for kind in (named if isinstance(named, list) else [named]) if isinstance(kind, str)]


def _type_of(value: Any) -> str:
    return next((name for name, kind in _JSON_TYPES.items() if type(value) is kind), "")


def _converted(value: Any, kinds: set[str]) -> Any:
    """Convert a value to a type that the schema asks for, as a lenient validator would."""
    own = _type_of(value)
    if own in kinds or (own == "integer" and "number" in kinds):
        return value
    if own == "string" and _type_of(spelled := json_or(None, value)) in kinds & {"array", "object"}:
        return spelled
    for kind in ("integer", "number", "boolean"):
        if kind in kinds and own in ("string", "integer"):
            with suppress(ValueError):
                return _adapter(kind).validate_python(value)
    return str(value) if own == "integer" and "string" in kinds else value


@cache
def _adapter(kind: str) -> TypeAdapter[Any]:
    return TypeAdapter(_JSON_TYPES[kind], config={"allow_inf_nan": False})
