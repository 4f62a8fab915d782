"""Converts values to text, by the rules of our own nodes or by those of n8n and JavaScript."""

import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import as_text, in_zone, to_json_value
from tembory_nodes.n8n.scope import UNDEFINED, Scope


def as_own_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e21:
        return str(int(value))
    return "" if value is None or value is UNDEFINED else as_text(to_json_value(value))


def as_n8n_text(value: Any) -> str:
    is_nan = isinstance(value, float) and math.isnan(value)
    return "" if value is None or value is UNDEFINED or is_nan else as_javascript_text(value)


def as_javascript_text(value: Any) -> str:
    """What `String(value)` gives."""
    if value is UNDEFINED:
        return "undefined"
    if isinstance(value, Mapping):
        return "[object Object]"
    value = to_json_value(value)
    if isinstance(value, list):
        return ",".join(["" if each is None else as_javascript_text(each) for each in value])
    return _number(value) if isinstance(value, float) and math.isfinite(value) else as_text(value)


def _number(value: float) -> str:
    shortest = Decimal(repr(value)).normalize()
    return format(shortest, "f" if 1e-6 <= abs(value) < 1e21 else "e") if value else "0"


def now_as_text(scope: Scope) -> str:
    if not scope.like_n8n:
        return scope.now.isoformat(timespec="milliseconds")
    text = in_zone(scope.now, zone_named(scope.timezone)).isoformat(timespec="milliseconds")
    return text.replace("+00:00", "Z") if scope.timezone.upper() in ("UTC", "GMT") else text


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, TypeError, OSError):
        raise InvalidInput(f"{name!r} is no time zone. Use a name such as 'Europe/Berlin'.") from None
