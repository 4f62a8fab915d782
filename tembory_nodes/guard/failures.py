"""Whether a call certainly failed. Only then may it be tried again."""

from collections.abc import Iterator
from typing import Any

from tembory_nodes.contract.actions import FailedWhen
from tembory_nodes.contract.errors import ToolFailed
from tembory_nodes.contract.secrets import hide_secrets
from tembory_nodes.contract.values import at_path, json_or

# By name, since each HTTP library has classes of its own for a connection that was never made.
_NEVER_CONNECTED = {
    "ConnectionRefusedError", "ConnectError", "ConnectTimeout", "NewConnectionError", "ClientConnectorError",
}  # fmt: skip


def reports_error(result: Any, rule: FailedWhen) -> bool:
    if isinstance(result, str):
        if result.startswith(tuple(rule.prefixes)):
            return True
        result = json_or(None, result) if result.startswith(("{", "[")) else None
    if isinstance(result, list):
        return len(result) == 1 and reports_error(result[0], rule)
    return any(_is_set(at_path(result, path, each=True)) for path in rule.fields) or any(
        at_path(result, path, default=..., each=True) == value for path, value in rule.equals.items()
    )


def _is_set(value: Any) -> bool:
    """A path through a list gives one value per element, each of which may be missing."""
    return any(map(_is_set, value)) if isinstance(value, list) else bool(value)


def had_no_effect(error: BaseException, failed_on: list[str]) -> bool:
    if isinstance(error, ToolFailed) or _class_names(error) & set(failed_on):
        return True
    return any(_class_names(cause) & _NEVER_CONNECTED or _is_client_error(cause) for cause in _causes(error))


def describe(error: BaseException) -> str:
    """An exception as it is stored. HTTP libraries quote the URL, which often carries a key."""
    text = hide_secrets(str(error)[:2000])
    return (
        text
        if isinstance(error, ToolFailed) and text
        else f"{type(error).__name__}: {text}".removesuffix(": ")
    )


def _class_names(error: BaseException) -> set[str]:
    return {
        name for kind in type(error).__mro__ for name in (kind.__name__, f"{kind.__module__}.{kind.__name__}")
    }


def _causes(error: BaseException) -> Iterator[BaseException]:
    """What the error wraps. `__context__` is left out: an error that was handled proves nothing."""
    cause: BaseException | None = error
    for _ in range(10):
        if cause is None:
            return
        yield cause
        wrapped = (cause.__cause__, getattr(cause, "reason", None), *cause.args[:1])
        cause = next((inner for inner in wrapped if isinstance(inner, BaseException)), None)


def _is_client_error(error: BaseException) -> bool:
    holders = (error, getattr(error, "response", None))
    statuses = (getattr(holder, name, None) for holder in holders for name in ("status_code", "status"))
    return any(isinstance(status, int) and 400 <= status < 500 for status in statuses)
