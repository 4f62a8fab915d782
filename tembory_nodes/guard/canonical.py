"""A call's arguments as the guard compares them. Their hash is stored, so its prefix is a format version."""

import hashlib
import json
import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from tembory_nodes.contract.actions import ToolPolicy
from tembory_nodes.contract.errors import InvalidInput, LimitExceeded
from tembory_nodes.contract.values import at_path, to_json_value

logger = logging.getLogger(__name__)


def as_json(tool: str, arguments: Any, policy: ToolPolicy) -> Any:
    """An argument that is no JSON, such as a connection, is left out if the policy doesn't compare it."""
    if isinstance(arguments, str) and arguments.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):  # OpenAI hands arguments over as JSON text.
            arguments = json.loads(arguments)
    if not isinstance(arguments, Mapping):
        return to_json_value(arguments)
    converted: dict[str, Any] = {}
    for name, value in arguments.items():
        try:
            converted |= to_json_value({name: value})
        except LimitExceeded:
            raise
        except InvalidInput as error:
            if _is_compared(name, policy):
                raise InvalidInput(
                    f"The guard can't compare the argument {name!r} of {tool}. {error} "
                    f"If it never tells two calls apart, give the policy ignore=[{name!r}]."
                ) from None
    _warn_of_typos(tool, list(converted), policy)
    return converted


def _is_compared(name: str, policy: ToolPolicy) -> bool:
    picked = policy.pick is None or any(path.partition(".")[0] == name for path in policy.pick)
    return policy.kind != "read" and picked and name not in policy.ignore


def _warn_of_typos(tool: str, names: list[str], policy: ToolPolicy) -> None:
    """A picked argument may be optional. But a misspelled one makes different calls look alike."""
    for path in policy.pick or ():
        if path not in names and (first := path.partition(".")[0]) not in names:
            uncompared = [name for name in names if not _is_compared(name, policy)]
            for close in get_close_matches(first, uncompared, n=1, cutoff=0.8):
                logger.warning(
                    "The policy of %s picks %r, which its call lacks. Is %r meant?", tool, path, close
                )


_encode = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode
_CALL_ID = re.compile(r"(call|toolu)_[A-Za-z0-9_-]{8,}")
_ABSENT = {"\0": "absent"}


def arguments_hash(
    arguments: Any, policy: ToolPolicy | None = None, call_id: str | None = None, tool: str = ""
) -> str:
    """With no policy, every argument counts."""
    compared = without_echoed_id(arguments, call_id)
    if policy and isinstance(arguments, dict):
        if policy.pick is not None:
            picked = {path: at_path(arguments, path, default=_ABSENT, each=True) for path in policy.pick}
            # If no picked field is there, calls that differ in everything else must not count as one.
            if not picked or any(value is not _ABSENT for value in picked.values()):
                compared = picked
        for path in policy.ignore:
            compared = _without(compared, path)
    return "h1:" + hashlib.sha256(_encode([tool, _normal(compared)]).encode()).hexdigest()[:40]


def without_echoed_id(arguments: Any, call_id: str | None) -> Any:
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


def _normal(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _normal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_normal(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
