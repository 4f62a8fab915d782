"""Finds the data that a tool reads from the item, which can make two calls with equal arguments differ."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import compact, to_json_value
from tembory_nodes.n8n.expressions import UNDEFINED, Scope, evaluate, expressions_in
from tembory_nodes.n8n.workflow import WorkflowNode

_NAME = r"""(?:'[^'\\]*'|"[^"\\]*")"""
_DATA = re.compile(
    rf"""(?:\$json\b | \$vars\b | \$node\[{_NAME}\] | (?:\$input|\$\({_NAME}\))\.(?:item\b|(?:first|last|all)\(\)))
    (?:\??\.[^\W\d]\w*+(?!\() | \[(?:\d+|{_NAME})\])*""",
    re.VERBOSE,
)
# Fields such as tokens and timestamps get new values in each attempt. If they counted, a retry would look
# like a new call and act again.
_MADE_ANEW = re.compile(
    r"""[.'"](?:(?:access|auth|bearer)_?token|jwt|now|timestamp|current_?(?:date_?)?time|(?:sent|received)_?at)['"\]]*$""",
    re.IGNORECASE,
)
_TOKEN = re.compile(r"""token['"\]]*$""", re.IGNORECASE)


def data_read_by(node: WorkflowNode, scope: Scope, implied: Collection[str]) -> Iterator[str]:
    """The values that the node's expressions read, without those that are `implied`.

    Only paths are evaluated, so the clock and chance play no part, and a retry reads the same.
    """
    paths = {
        path
        for place, source in expressions_in(node.parameters)
        for path in _DATA.findall(source)
        if not _MADE_ANEW.search(path) and not (_TOKEN.search(path) and "header" in str(place[0]).lower())
    }
    for path in sorted(paths):
        with suppress(InvalidInput):  # Running the tool will report this error.
            value = evaluate(f"={{{{ {path} }}}}", scope)
            if value is not UNDEFINED and str(value) not in implied:
                yield compact(to_json_value(value))
