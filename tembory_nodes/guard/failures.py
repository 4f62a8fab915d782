"""Judges every call: it succeeded, it certainly failed, or its outcome is unknown.

Only a certain failure may be tried again. Each entry unwraps its tools' answers and passes them here.
"""

import re
from collections.abc import Iterator
from typing import Any, Literal

from tembory_nodes.contract.actions import FailedWhen
from tembory_nodes.contract.errors import ToolFailed
from tembory_nodes.contract.secrets import hide_secrets
from tembory_nodes.contract.values import as_text, at_path, json_or
from tembory_nodes.guard.refusals import http_status, is_set, says_no, says_yes, wording

Verdict = Literal["succeeded", "failed", "unknown"]

_IN_DOUBT = "Whether it took effect is unknown."

_USUAL = FailedWhen()
_ERROR_CHARS = 2000
# These are matched by name, since each HTTP library has its own classes for a connection that was never made.
_NEVER_CONNECTED = {
    "ConnectionRefusedError", "ConnectError", "ConnectTimeout", "NewConnectionError", "ClientConnectorError",
}  # fmt: skip
# A Pydantic AI tool raises these to answer with an error. So do that framework's timeouts and MCP errors.
_REPLIES = {"pydantic_ai.exceptions.ModelRetry", "pydantic_ai.exceptions.ToolFailed"}
_REFUSED = re.compile(rf"(?i:ECONNREFUSED|connection refused)|\b(?:{'|'.join(_NEVER_CONNECTED)})\b")
_STATUS = re.compile(
    r"""(?: \b(?:http(?:/[\d.]+)? | status(?:[ _]?code)? | error[ _]code | returned | responded[ ]with)\W{1,3}
          | error\W{1,3}(?=\d{3}(?:\W*$|:)) | ^(?=\d{3}$) ) ([45]\d\d)\b""",
    re.IGNORECASE | re.VERBOSE,
)
_DOUBT = re.compile(
    r"""time[ds]?[ _-]?out(?!['"]\s*:|=) | deadline[ _]?exceeded | abort | no[ ](?:response|answer|reply)
    | did(?:[ ]not|n't)[ ](?:respond|answer|reply) | (?:execution|request|operation)[ ](?:was[ ])?cancell?ed
    | connection[ _]?(?:was[ ])?(?:reset|closed|lost|broken|dropped|error) | closed[ ](?:the[ ])?connection
    | reset[ ]by[ ]peer | ECONNRESET | EPIPE | broken[ ]?pipe | hang[ ]up | disconnected | fetch[ ]failed
    | network[ _]?error | (?:Read|Write|Protocol)Error | IncompleteRead | unexpected[ ]EOF
    | (?:internal|server)[ _]?error | bad[ _]?gateway | service[ _]?unavailable | unhandled[ ]exception
    # How frameworks and MCP servers tell of an exception that they caught, or of a result that they refused.
    | Traceback[ ]\(most | error[ ]occurred[ ]while[ ]running[ ]the[ ]tool | output[ ]validation
    | failed[ ]to[ ]invoke[ ]function
    | ^(?:Error:[ ])?(?!ToolFailed|ValueError\(.Invalid[ ]arguments)(?-i:[A-Z])\w{2,80}\(['"\d)]
    | error[ ](?:executing|calling)[ ]tool[ ][^\s:]{1,200}:?\s*$""",
    re.IGNORECASE | re.VERBOSE,
)


class ErrorReply(ToolFailed):
    """The tool answered, and marked its answer as an error. The words say whether it may have acted."""


class NoReply(Exception):
    """The tool was started, and broke off without saying how far it got."""


def judge_result(result: Any, rule: FailedWhen = _USUAL) -> Verdict:
    """Judge what a tool returned. A policy's own rule replaces the usual one, and its matches are certain failures."""
    layers = list(_layers(result))
    result, matched = layers[-1], {part for layer in layers for part in _matches(layer, rule)}
    if matched - {*_USUAL.prefixes, *_USUAL.fields}:
        return "failed"
    if rule != _USUAL:
        return judge_error(result) if matched else "succeeded"
    return judge_error(result) if (matched or says_no(result)) and not says_yes(result) else "succeeded"


def judge_error(error: Any) -> Verdict:
    """Judge a text or an object that is known to report an error, as `failed` or `unknown`."""
    *_, error = _layers(error)
    texts = [text[:_ERROR_CHARS] for text in wording(error)]
    statuses = [int(status) for text in texts for status in _STATUS.findall(text)]
    if status := http_status(error) or max(statuses, default=None):
        return "failed" if status < 500 else "unknown"
    is_in_doubt = any(map(_DOUBT.search, texts)) and not any(map(_REFUSED.search, texts))
    return "unknown" if is_in_doubt else "failed"


def judge_exception(error: BaseException, failed_on: list[str]) -> Verdict:
    if isinstance(error, ErrorReply):
        return judge_error(str(error))
    if isinstance(error, ToolFailed) or _class_names(error) & set(failed_on):
        return "failed"
    if _class_names(error) & _REPLIES:
        behind = error.__cause__ or error.__context__
        return judge_error(f"{error} ({describe(behind)})" if behind else str(error))
    never_ran = (
        _class_names(cause) & _NEVER_CONNECTED or _is_client_error(cause) for cause in _causes(error)
    )
    return "failed" if any(never_ran) else "unknown"


def describe(error: BaseException) -> str:
    """An exception as it is stored and shown. HTTP libraries quote URLs and headers, which carry keys."""
    # Secrets are recognized by the text around them, so they are hidden before the final cut.
    text = hide_secrets(str(error)[: 4 * _ERROR_CHARS])[:_ERROR_CHARS]
    if text and isinstance(error, ToolFailed | NoReply):
        return text
    return f"{type(error).__name__}: {text}".removesuffix(": ")


def with_doubt(said: Any) -> str:
    """What a model is told in place of an error that leaves the outcome unknown."""
    return f"{_IN_DOUBT} {as_text(said)}".strip()


def _layers(result: Any) -> Iterator[Any]:
    """The result, and each value that it wraps: JSON text is parsed, and a list of one result is opened."""
    yield result
    while True:
        if isinstance(result, list) and len(result) == 1:
            result = result[0]
        elif _may_be_json(result) and (spelled := json_or(None, result)) is not None:
            result = spelled
        else:
            return
        yield result


def _may_be_json(result: Any) -> bool:
    return isinstance(result, str) and result.lstrip().startswith(("{", "["))


def _matches(result: Any, rule: FailedWhen) -> Iterator[str]:
    """The parts of the rule that the result meets."""
    if isinstance(result, str):
        yield from filter(result.startswith, rule.prefixes)
    elif isinstance(result, dict):
        yield from (path for path in rule.fields if is_set(at_path(result, path, each=True)))
        for path, value in rule.equals.items():
            if at_path(result, path, default=..., each=True) == value:
                yield f"{path} = {value}"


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
