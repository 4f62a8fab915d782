"""A call's arguments as the guard compares them. Their hash is stored, so its prefix is a format version."""

import hashlib
import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from tembory_nodes.contract.actions import ToolPolicy
from tembory_nodes.contract.errors import InvalidInput, LimitExceeded
from tembory_nodes.contract.values import to_json_value
from tembory_nodes.store.compared import compared_part

logger = logging.getLogger(__name__)


def as_json(tool: str, arguments: Any, policy: ToolPolicy) -> Any:
    """The arguments as JSON. One that has no JSON form, such as a connection, is left out unless it is compared."""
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
    """Warn if the policy seems to misspell an argument in `pick`, which would make different calls look alike."""
    for path in policy.pick or ():
        if path not in names and (first := path.partition(".")[0]) not in names:
            uncompared = [name for name in names if not _is_compared(name, policy)]
            for close in get_close_matches(first, uncompared, n=1, cutoff=0.8):
                logger.warning(
                    "The policy of %s picks %r, which its call lacks. Is %r meant?", tool, path, close
                )


_encode = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode


def arguments_hash(
    arguments: Any, policy: ToolPolicy | None = None, call_id: str | None = None, tool: str = ""
) -> str:
    """With no policy, every argument counts."""
    compared = compared_part(arguments, policy, call_id)
    return "h1:" + hashlib.sha256(_encode([tool, _normal(compared)]).encode()).hexdigest()[:40]


def _normal(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _normal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_normal(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
