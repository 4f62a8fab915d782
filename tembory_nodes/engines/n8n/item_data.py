"""What a tool takes from the item, which makes two calls differ although the model sent the same."""

import re
from contextlib import suppress
from typing import Any

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import compact
from tembory_nodes.n8n.expressions import UNDEFINED, Scope, evaluate, expressions_in
from tembory_nodes.n8n.workflow import WorkflowNode
from tembory_nodes.plugins.node import digest

_NAME = r"""(?:'[^'\\]*'|"[^"\\]*")"""
_DATA = re.compile(
    rf"""(?:\$json\b | \$vars\b | \$node\[{_NAME}\] | (?:\$input|\$\({_NAME}\))\.(?:item\b|(?:first|last|all)\(\)))
    (?:\??\.[^\W\d]\w*+(?!\() | \[(?:\d+|{_NAME})\])*""",
    re.VERBOSE,
)
# These change from one message to the next, and say nothing of what is done.
_OF_THE_MESSAGE = re.compile(
    r"""(?:(?:sent|created|received|updated)_?at|timestamp|\bts|message\.(?:date|id)|(?:message|update|event|request)_?id)['"\]]*$""",
    re.IGNORECASE,
)
_LOGIN = re.compile(r"""(?:token|secret|password|api_?key)['"\]]*$""", re.IGNORECASE)


def fingerprint(node: WorkflowNode, scope: Scope, implied: list[Any], has_arguments: bool) -> str | None:
    """A digest of the data that the node's expressions read, or None if there is none.

    Only paths are evaluated, so the clock and chance play no part, and a retry has the same digest. `implied`
    values are left out, and so are a message's id and time where the model's arguments say what is done.
    """
    paths = {path for _, source in expressions_in(node.parameters) for path in _DATA.findall(source)}
    values = []
    for path in sorted(paths):
        if _LOGIN.search(path) or (has_arguments and _OF_THE_MESSAGE.search(path)):
            continue
        with suppress(InvalidInput):  # The call itself reports it.
            value = evaluate(f"={{{{ {path} }}}}", scope)
            if value is not UNDEFINED and str(value) not in implied:
                values.append(compact(value))
    return digest(*values)[:16] if values else None
