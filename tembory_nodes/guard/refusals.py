"""The usual ways in which an API says no.

Taking a success for a refusal lets the action run twice. So a field that a success may have too, such as
`errors`, counts only in a result that holds nothing else.
"""

import re
from collections.abc import Iterator
from typing import Any

from tembory_nodes.contract.values import as_text

# Field names are compared in lower case, without `_` and `-`.
_SUCCESS_FLAGS = {"success", "ok", "succeeded", "successful", "issuccess", "issuccessful"}
_ERROR_FLAGS = {"iserror", "haserror", "failed"}
_STATES = {"status", "result", "outcome"}
_HTTP_STATUSES = {"status", "statuscode", "httpstatus", "httpcode"}
_ERROR_DETAILS = {
    "error", "errors", "err", "errormessage", "errormessages", "errormsg", "errorcode", "errcode", "errortype",
    "exception", "fault",
}  # fmt: skip
_WORDING = _STATES | _ERROR_DETAILS | {
    "message", "msg", "errmsg", "detail", "details", "description", "errordescription", "reason", "title", "code",
    "type", "name", "statusmessage", "statustext", "body",
}  # fmt: skip
_ENVELOPE = _WORDING | _HTTP_STATUSES | {
    "object", "requestid", "traceid", "correlationid", "timestamp", "path", "meta", "extensions", "stacktrace",
    "documentationurl", "moreinfo",
}  # fmt: skip

_FAILED_STATES = {"error", "errored", "fail", "failed", "failure", "timeout", "timedout"}
_NO_ERROR = {"0", "ok", "none", "null", "false", "success", "noerror"}
_ERROR_TEXT = re.compile(
    r"""\s*(?: (?i:error|failed|failure):\s | [\w.]{0,100}(?:Error|Exception):\s | Failed[ ]to[ ]
    | An[ ]error[ ]occurred | Error[ ](?:executing|invoking|calling)[ ]tool[ ] | Traceback[ ]\(most
    | Tool[ ]'[^']{1,200}'[ ]timed[ ]out
    | (?is:<(?:!doctype|html).{0,500}?<title>)(?:[45]\d\d[ ][A-Z]) )""",
    re.VERBOSE,
)
_LEVELS = 4


def says_yes(result: Any) -> bool:
    """A plain `"success": true` outweighs any error that the result mentions."""
    flags = [value for name, value in _fields(result).items() if name in _SUCCESS_FLAGS]
    return bool(flags) and all(flag is True for flag in flags)


def says_no(result: Any) -> bool:
    if isinstance(result, str):
        return _ERROR_TEXT.match(result) is not None
    fields = _fields(result)
    # In a whole HTTP response, a 200 only says that the answer arrived. The body may still refuse.
    return _refuses(fields) or ("statuscode" in fields and _refuses(_fields(fields.get("body"))))


def http_status(result: Any) -> int | None:
    """The 4xx or 5xx that an object states, itself or in its `error`."""
    fields = _fields(result)
    holders = (fields, _fields(fields.get("error")))
    values = (holder.get(name) for holder in holders for name in (*_HTTP_STATUSES, "code"))
    return max((int(str(value)) for value in values if _is_http_error(value)), default=None)


def wording(error: Any, levels: int = _LEVELS) -> Iterator[str]:
    """What an error says of its cause, without the data that it may echo."""
    if isinstance(error, str | int):
        yield as_text(error)
    elif levels:
        named = [
            value for name, value in _fields(error).items() if name in _WORDING or name in ("content", "text")
        ]
        for part in error[:20] if isinstance(error, list) else named:
            yield from wording(part, levels - 1)


def is_set(value: Any, levels: int = 32) -> bool:
    """Whether a field reports something. A path through a list gives one value per element, and any of them counts."""
    if isinstance(value, list) and levels:
        return any(is_set(item, levels - 1) for item in value)
    return bool(value) and _word(value) not in _NO_ERROR


def _refuses(fields: dict[str, Any]) -> bool:
    if any(_plainly_refuses(name, value) for name, value in fields.items()):
        return True
    hints = any(_hints_at_error(name, value) for name, value in fields.items())
    return hints and all(name in _ENVELOPE or _is_blank(value) for name, value in fields.items())


def _plainly_refuses(name: str, value: Any) -> bool:
    return (
        (name in _SUCCESS_FLAGS and value in (False, "false", "False"))
        or (name in _ERROR_FLAGS and value is True)
        or (name in _STATES and _word(value) in _FAILED_STATES)
        or (name in _HTTP_STATUSES and _is_http_error(value))
    )


def _hints_at_error(name: str, value: Any) -> bool:
    if name in _ERROR_DETAILS:
        return is_set(value)
    return (name in ("type", "object") and value == "error") or (name == "code" and _is_http_error(value))


def _is_blank(value: Any) -> bool:
    """Whether the value is empty or holds only empty fields, like GraphQL's `"data": {"createOrder": null}`."""
    return not any(value.values()) if isinstance(value, dict) else not value


def _is_http_error(value: Any) -> bool:
    return isinstance(value, int | str) and re.fullmatch("[45][0-9][0-9]", str(value)) is not None


def _fields(result: Any) -> dict[str, Any]:
    return {_word(name): value for name, value in result.items()} if isinstance(result, dict) else {}


def _word(value: Any) -> str:
    return re.sub("[-_ ]", "", value[:100].lower()) if isinstance(value, str) else ""
