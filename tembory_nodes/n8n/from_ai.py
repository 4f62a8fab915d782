"""Finds the arguments that a node leaves to the model with `$fromAI(key, description, type, default)`.

n8n reads these calls as text, without running them, so the same is done here.
"""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.n8n.schemas import object_schema
from tembory_nodes.n8n.shapes import Object, leaves

_CALL = re.compile(r"\$fromAI\s*\(", re.IGNORECASE)
_TOKEN = re.compile(r"""(['"`])(?>\\.|(?!\1)[^\\])*+\1|[(),]|[^'"`(),]+""", re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_KEY = re.compile(r"[A-Za-z0-9_-]{1,64}")
_TYPES = ("string", "number", "boolean", "json")


def arguments_schema(parameters: Any, *, strict: bool = True) -> Object:
    """A key that comes twice keeps its first place and its last definition. Raises InvalidInput.

    `strict` refuses an odd key, as n8n does in an ordinary node that serves as a tool.
    """
    properties: Object = {}
    for _, text in leaves(parameters):
        for key, *rest in _calls(text) if isinstance(text, str) and "$" in text else ():
            if strict and not _KEY.fullmatch(key):
                raise InvalidInput(
                    f"The $fromAI key {key[:80]!r} is not valid. Use 1 to 64 letters, digits, _ or -."
                )
            properties[key] = _property(key, *rest[:3])
    return object_schema(properties, [key for key, each in properties.items() if "default" not in each])


def _calls(text: str) -> Iterator[list[str]]:
    position = 0
    while call := _CALL.search(text, position):
        arguments, depth, position = [""], 1, call.end()
        while depth:
            token = _TOKEN.match(text, position)
            if token is None:
                raise InvalidInput(
                    f"The call `{text[call.start() :][:60]}` never ends. Close its quotes and brackets."
                )
            position = token.end()
            depth += {"(": 1, ")": -1}.get(token[0], 0)
            if token[0] == ",":
                arguments.append("")
            elif depth:
                arguments[-1] += token[0]
        if len(arguments) > 1 and not arguments[-1].strip():
            arguments.pop()
        yield list(map(_unquoted, arguments))


def _unquoted(argument: str) -> str:
    """Remove the quotes. As in n8n, a backslash is simply dropped, so `\\n` becomes the letter n."""
    text = _ESCAPE.sub(r"\1", argument).strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"`" else text


def _property(key: str, description: str = "", kind: str = "string", default: str | None = None) -> Object:
    kind = kind.lower()
    if kind not in _TYPES:
        raise InvalidInput(
            f"The $fromAI argument '{key[:80]}' has the type {kind[:40]!r}. Use one of {', '.join(_TYPES)}."
        )
    schema: Object = {} if kind == "json" else {"type": kind}
    if description:
        schema["description"] = description.strip()
    if default is not None:
        schema["default"] = default if kind == "string" else _default(default, kind)
    return schema


def _default(text: str, kind: str) -> Any:
    if kind == "boolean" and text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        if kind == "number" and text != "null":
            number = float(text.strip() or 0)
            return text if not math.isfinite(number) else int(number) if number.is_integer() else number
        return json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return text
