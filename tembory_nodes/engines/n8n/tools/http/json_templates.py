"""Fills in a JSON template so that a text from the model stays a single JSON value.

n8n pastes values in as they are. Where that gives what the author meant, the result here is the same. Where a
quote or a line break would break the JSON or add fields to it, the text is escaped.
"""

import json
import re
from typing import Any

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import json_or, strict_json, with_leaves
from tembory_nodes.engines.n8n.tools.http.templates import Arguments, Gap, Template
from tembory_nodes.n8n.shapes import leaves

# While the author's code runs, two Unicode noncharacters stand in for the model's quotes and backslashes.
_SHIELD = str.maketrans({'"': "\ufdd0", "\\": "\ufdd1"})
_ESCAPED = str.maketrans({"\ufdd0": '\\"', "\ufdd1": "\\\\"})
_JOINS_STRINGS = re.compile(r"""join\(\s*['"`]\\?"\s*,""")
_NO_JSON: Any = object()


class _Writer:
    """JSON text that knows whether it ends inside a string or a list."""

    def __init__(self) -> None:
        self.text = ""
        self.in_string = self._escaping = False
        self._open: list[str] = []

    @property
    def in_list(self) -> bool:
        return self._open[-1:] == ["["]

    def add(self, text: str) -> None:
        self.text += text
        for char in text:
            if self._escaping:
                self._escaping = False
            elif char == '"':
                self.in_string = not self.in_string
            elif self.in_string:
                self._escaping = char == "\\"
            elif char in "[{":
                self._open.append(char)
            elif char in "]}":
                del self._open[-1:]


def json_value(template: Template, arguments: Arguments, what: str, *, forgiving: bool = False) -> Any:
    """Fill in the template and parse it. `forgiving` allows a comma before a closing bracket. Raises
    InvalidInput.
    """
    if len(template) == 1 and isinstance(gap := template[0], Gap):
        if isinstance(value := gap.value(arguments), dict | list):
            return value
        text = _outside_string(gap, arguments, in_list=False, may_quote=False)
    else:
        text = json_text(template, arguments)
    if forgiving:
        text = re.sub(r'("(?>\\.|[^"\\])*+")|,(?=\s*[\]}])', r"\1", text)
    try:
        return json.loads(text, strict=False, parse_constant=str)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(
            f"The {what} is not valid JSON with these arguments ({error}). Check their types."
        ) from None


def json_text(template: Template, arguments: Arguments) -> str:
    writer = _Writer()
    for part in template:
        if isinstance(part, str):
            writer.add(part)
        elif writer.in_string:
            writer.add(_inside_string(part, arguments))
        else:
            writer.add(_outside_string(part, arguments, writer.in_list, may_quote=len(template) > 1))
    return writer.text


def _inside_string(gap: Gap, arguments: Arguments) -> str:
    text = gap.text(arguments)
    if json_or(None, f'"{text}"') is not None:
        return text
    if _JOINS_STRINGS.search(gap.source):
        return gap.text(_shielded(arguments)).translate(_ESCAPED)
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _outside_string(gap: Gap, arguments: Arguments, in_list: bool, may_quote: bool) -> str:
    text = gap.text(arguments)
    if gap.is_string and not isinstance(_parsed(text), str):
        return json.dumps(text, ensure_ascii=False)
    if "[object Object]" in text and isinstance(value := gap.value(arguments), dict | list):
        return strict_json(value).decode()
    shielded_arguments = _shielded(arguments)
    shielded = text if shielded_arguments == arguments else gap.text(shielded_arguments)
    escaped = shielded.translate(_ESCAPED)
    for wrap in ("{}", "[{}]") if in_list else ("{}",):
        if (safe := _parsed(wrap.format(escaped))) is not _NO_JSON:
            return text if _paths(_parsed(wrap.format(text))) == _paths(safe) else escaped
    if not may_quote or text.strip() in ("", ","):
        return escaped
    if isinstance(value := gap.value(arguments), list):
        return strict_json(value).decode()
    is_argument = gap.is_argument or any(text == leaf for _, leaf in leaves(dict(arguments)))
    # Any quotes that are still unshielded come from the author's code, which writes a piece of the JSON
    # itself.
    return escaped if '"' in shielded and not is_argument else json.dumps(text, ensure_ascii=False)


def _shielded(arguments: Arguments) -> Arguments:
    """The arguments with their quotes and backslashes replaced by stand-ins.

    A text that is itself JSON, or a list without its brackets, stays as it is, since it is meant to be
    parsed.
    """

    def shield(leaf: Any) -> Any:
        is_prose = isinstance(leaf, str) and _parsed(f"[{leaf}]") is _NO_JSON
        return leaf.translate(_SHIELD) if is_prose else leaf

    return {name: with_leaves(value, shield) for name, value in arguments.items()}


def _parsed(text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return _NO_JSON


def _paths(value: Any) -> Any:
    return None if value is _NO_JSON else [path for path, _ in leaves(value)]
