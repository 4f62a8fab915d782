"""Expands `${...}` in the author's context."""

import json
import re
from collections.abc import Callable
from datetime import datetime
from typing import Any

from tembory_nodes.chat.dates import format_date, local_now
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.execution import User

RunTool = Callable[[str, dict[str, Any]], str]

_USER_FIELDS = {"userFullName": "full_name", "userName": "name", "userLanguageCode": "language"}
_VARIABLE = re.compile(
    r"\$\{\s*+(?:(?P<user>userFullName|userName|userLanguageCode)\s*+\}"
    r"|currentDate\s*+(?::(?P<pattern>[^{}\n]*+))?\}"
    r"|(?P<tool>tool)\s*+\()"
)
_TOOL_NAME = re.compile(r"""\s*+(["'])([^"'\n]++)\1\s*+(,\s*+)?""")
_TOOL_END = re.compile(r"\s*+\)\s*+\}")
_ISO = "yyyy-MM-dd'T'HH:mm:ssXXX"


def expand(context: str, user: User | None, run_tool: RunTool, now: datetime | None = None) -> str:
    """One pass: what a variable yields is never expanded again. Any other `${...}` stays as it is."""
    pieces, position = [], 0
    while found := _VARIABLE.search(context, position):
        pieces.append(context[position : found.start()])
        position, user = found.end(), user or User()
        if found["tool"]:
            name, arguments, position = _read_tool_call(context, position)
            pieces.append(run_tool(name, arguments))
        elif found["user"]:
            pieces.append(getattr(user, _USER_FIELDS[found["user"]]))
        else:
            now = now or local_now()
            pieces.append(format_date(now, (found["pattern"] or "").strip() or _ISO, user.language))
    return "".join([*pieces, context[position:]])


def _read_tool_call(context: str, position: int) -> tuple[str, dict[str, Any], int]:
    arguments: Any = {}
    if name := _TOOL_NAME.match(context, position):
        try:
            end = name.end()
            if name[3]:
                arguments, end = json.JSONDecoder(strict=False).raw_decode(context, end)
            if (closing := _TOOL_END.match(context, end)) and isinstance(arguments, dict):
                return name[2], arguments, closing.end()
        except (ValueError, RecursionError):
            pass
    line = context.count("\n", 0, position) + 1
    raise InvalidInput(
        f"The tool call on line {line} of the context is malformed. "
        'Write ${tool("name", {"key": "value"})}, with no expression inside.',
        code="invalid_context",
    )
