"""The part of a call's arguments that its policy compares."""

import re
from typing import Any

from tembory_nodes.contract.actions import ToolPolicy
from tembory_nodes.contract.values import at_path

_CALL_ID = re.compile(r"(call|toolu)_[A-Za-z0-9_-]{8,}")
_ABSENT = {"\0": "absent"}


def compared_part(arguments: Any, policy: ToolPolicy | None, call_id: str | None = None) -> Any:
    compared = _without_echoed_id(arguments, call_id)
    if policy and isinstance(arguments, dict):
        if policy.pick is not None:
            picked = {path: at_path(arguments, path, default=_ABSENT, each=True) for path in policy.pick}
            # If no picked field is there, calls that differ in everything else must not count as one.
            if not picked or any(value is not _ABSENT for value in picked.values()):
                compared = picked
        for path in policy.ignore:
            compared = _without(compared, path)
    return compared


def _without_echoed_id(arguments: Any, call_id: str | None) -> Any:
    """n8n shows a model its earlier calls with the call id as an argument, and models imitate that.

    An `id` that merely looks like a call id is kept if it is the only argument: it must then be a real one.
    """
    if not isinstance(arguments, dict) or not isinstance(given := arguments.get("id"), str):
        return arguments
    if given == call_id or (len(arguments) > 1 and _CALL_ID.fullmatch(given)):
        return _without(arguments, "id")
    return arguments


def _without(value: Any, path: str) -> Any:
    if isinstance(value, list):
        return [_without(item, path) for item in value]
    if not isinstance(value, dict):
        return value
    first, dot, rest = path.partition(".")
    return {
        key: _without(item, rest) if dot and key == first else item
        for key, item in value.items()
        if key != path
    }
