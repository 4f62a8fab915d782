"""Runs an expression or the code of a Code tool, and words what went wrong.

The code gets only the data that it reads. When it asks for more than it was sent, it is run again with that.
"""

import importlib.util
import json
import re
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal

from tembory_nodes.contract.errors import InvalidInput, LimitExceeded, missing_extra
from tembory_nodes.contract.values import DEPTH_CEILING, check_depth, to_json_value
from tembory_nodes.n8n.javascript import pool
from tembory_nodes.n8n.javascript.rewriting import rewrite
from tembory_nodes.n8n.javascript.syntax import NAME_LITERAL, BadSyntax, has_variable, tokens_of, unquote
from tembory_nodes.n8n.scope import UNDEFINED, Scope

Wanted = Literal["value", "text", "identifier"]

EXPRESSION_SECONDS = 2.0
_CODE_SECONDS = 5.0
_MAX_REQUESTS_FOR_DATA = 100
_SELECTION = re.compile(
    rf"(?: \$input | \$\(\s*({NAME_LITERAL})\s*\) ) \s*\??\.(item|first|last|all)\b", re.VERBOSE
)
_LONG_STRING = re.compile(r"""(["'`])((?>(?!\1)[^\\]|\\.)*+)\1?""", re.DOTALL)
_LIMITS = {
    "stack": "calls itself too deeply. Check its recursion",
    "allocation": "asks for too much memory. Work on less data at once",
    "unsettled": "waits for a promise that nothing settles. Resolve or reject it",
    "promise": "gives a promise, and an expression can't wait for one. Leave out `async`",
    "webassembly": "uses WebAssembly, for which the sandbox has no memory. Write it in plain JavaScript",
    "result": "gives a result that is too large. Return less",
}


def is_installed() -> bool:
    try:
        return importlib.util.find_spec("py_mini_racer") is not None
    except ImportError:
        return False


def check_expression(code: str) -> None:
    """Raises InvalidInput, with the code `unsupported_expression`."""
    with suppress(BadSyntax):
        if "$env" in code and has_variable(tokens_of(code), "$env"):
            raise InvalidInput(
                "`$env` is not supported, because an expression can't read the environment. "
                "Pass the value as a variable, and read it from `$vars`.",
                code="unsupported_expression",
            )
    _require_extra(code)
    _check_syntax(code)


@lru_cache(maxsize=512)
def _check_syntax(code: str) -> None:
    reply = _run({"task": "check", "code": _rewritten(code, "value")}, code, Scope([]), EXPRESSION_SECONDS)
    if "syntax" in reply:
        raise _bad_syntax(code, reply["syntax"])


def run_expression(code: str, scope: Scope, wanted: Wanted) -> Any:
    """The value as JSON would carry it, or UNDEFINED."""
    _require_extra(code)
    request = {"task": wanted, "code": _rewritten(code, wanted, like_n8n=scope.like_n8n)}
    reply = _run(request, code, scope, EXPRESSION_SECONDS)
    if "syntax" in reply:
        raise _bad_syntax(code, reply["syntax"])
    if "error" in reply:
        message = f"`{_shown(code)}` failed: {reply['error'][:300].rstrip('.')}."
        is_missing = "Cannot read properties of" in message
        remedy = " Check the path, or write `?.` where a value is optional." if is_missing else ""
        raise InvalidInput(message + remedy, code="expression_failed")
    return reply.get("value", UNDEFINED)


def run_code(code: str, query: Any, scope: Scope) -> Any:
    """Run the function body of a Code tool. Undefined is None.

    Raises InvalidInput with the code `code_failed` if it throws, and LimitExceeded.
    """
    if not is_installed():
        raise missing_extra("javascript", "A Code tool")
    request = {"task": "code", "code": code, "query": _encoded(query)}
    reply = _run(request, code, scope, _CODE_SECONDS)
    if "error" in reply:
        raise InvalidInput(str(reply["error"])[:2000], code="code_failed")
    return reply.get("value")


def _require_extra(code: str) -> None:
    if not is_installed():
        error = missing_extra("javascript", f"`{_shown(code)}` does more than read data, so it")
        raise InvalidInput(str(error), code="unsupported_expression", **error.facts)


def _rewritten(code: str, wanted: Wanted, *, like_n8n: bool = False) -> str:
    try:
        return rewrite(code, watch_parts=wanted == "identifier", like_n8n=like_n8n)
    except BadSyntax as error:
        raise _bad_syntax(code, str(error)) from None
    except RecursionError:
        raise _bad_syntax(code, "Nesting is too deep") from None


def _bad_syntax(code: str, cause: str) -> InvalidInput:
    remedy = "Put a space between braces that don't end it." if "}}" in cause else "Correct it."
    message = f"`{_shown(code)}` is not valid JavaScript: {cause[:200]}. {remedy}"
    return InvalidInput(message, code="unsupported_expression")


def _shown(code: str) -> str:
    """The start of the code, with its longer strings left out, because an author may have put a key there."""
    text = " ".join(_LONG_STRING.sub(_cut, code[:2000]).split())
    return text if len(text) <= 60 else text[:59] + "…"


def _cut(string: re.Match[str]) -> str:
    return string[0] if len(string[2]) <= 12 else f"{string[1]}…{string[1]}"


def _run(request: dict[str, Any], code: str, scope: Scope, seconds: float) -> dict[str, Any]:
    data = {_key(*need): _answer(scope, *need) for need in _foreseen(code)}
    request |= {
        "likeN8n": scope.like_n8n,
        "now": round(scope.now.timestamp() * 1_000_000) // 1000,
        "timezone": scope.timezone,
        "itemIndex": scope.index,
        "executionId": scope.execution_id,
        "data": data,
    }
    for _ in range(_MAX_REQUESTS_FOR_DATA):
        reply = _decoded(pool.ask(request, seconds))
        if "limit" in reply:
            raise pool.exceeded(_LIMITS[reply["limit"]], reply["limit"])
        if "need" not in reply:
            return reply
        data[_key(*reply["need"])] = _answer(scope, *reply["need"])
    raise pool.exceeded(f"reads from more than {_MAX_REQUESTS_FOR_DATA} places. Read fewer nodes", "reads")


def _decoded(line: bytes) -> dict[str, Any]:
    with suppress(RecursionError, LimitExceeded):
        reply: dict[str, Any] = json.loads(line)
        check_depth(reply, DEPTH_CEILING)
        return reply
    raise pool.exceeded(f"gives a value nested more than {DEPTH_CEILING} deep. Flatten it", "result")


def _foreseen(code: str) -> set[tuple[str, str | None]]:
    """The data that the code will probably read. Sending it with the request saves a second run."""
    needs = {(found[2], found[1] and unquote(found[1])) for found in _SELECTION.finditer(code)}
    return needs | {("item", None)} if "$json" in code else needs


def _key(what: str, node: str | None) -> str:
    return what if node is None else f"{what}:{node}"


def _answer(scope: Scope, what: str, node: str | None) -> str:
    try:
        return _encoded({"value": _look_up(scope, what, node)})
    except InvalidInput as error:
        return _encoded({"error": str(error)})


def _look_up(scope: Scope, what: str, node: str | None) -> Any:
    if what == "vars":
        return scope.variables
    if what == "workflow":
        return scope.workflow
    if what == "fromAI":
        return scope.model_arguments()
    if what == "executed":
        scope.select(node, "first")  # Raises if the node did not run.
        return True
    selector, _, with_files = what.partition("+")
    found = _matching(scope, node) if selector == "matching" else scope.select(node, selector)
    return [_item(each, bool(with_files)) for each in (found if isinstance(found, list) else [found])]


def _matching(scope: Scope, node: str | None) -> list[Any]:
    """For each input item, the node's item that it descends from."""
    scope.select(node, "first")
    found = [UNDEFINED] * len(scope.items)
    for index in range(len(found)):
        with suppress(InvalidInput):
            found[index] = replace(scope, index=index).select(node, "item")
    return found


def _item(item: Any, with_files: bool) -> Any:
    if item is UNDEFINED:
        return None
    return {**item, "binary": True} if item.get("binary") and not with_files else item


def _encoded(value: Any) -> str:
    try:
        return json.dumps(value, allow_nan=False, default=to_json_value)
    except (ValueError, TypeError, RecursionError):
        # JSON.parse knows no NaN or Infinity.
        return json.dumps(json.loads(json.dumps(to_json_value(value)), parse_constant=lambda _: None))
