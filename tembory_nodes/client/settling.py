"""Reads the result that a person types to settle an action, on the command line or in the inspector."""

import re
from typing import Any

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import check_depth, json_or

# A bracket alone is not enough, because a note may begin with one, as in "[SHOP-12] refunded by hand".
_MEANT_AS_JSON = re.compile(r'\s*(\{|\[\s*[{"])')


def parse_typed_result(text: str | None, max_depth: int) -> Any:
    """A JSON object or list is parsed. Anything else stays text, so that a reference such as 1.10 is not changed.

    Broken JSON is refused, because a settlement is final and the typing mistake could never be corrected.
    """
    if text is None:
        return None
    if isinstance(value := json_or(None, text), dict | list):
        check_depth(value, max_depth)
        return value
    if _MEANT_AS_JSON.match(text):
        raise InvalidInput(
            "The result starts like JSON but is not valid JSON. Check its quotes and brackets, or write plain text.",
            code="broken_json",
        )
    return text
