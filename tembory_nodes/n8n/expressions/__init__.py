"""n8n's `={{ … }}` expressions."""

from tembory_nodes.n8n.expressions.evaluation import (
    check,
    evaluate,
    identifier,
    in_parameter,
    pieces,
    resolve,
)
from tembory_nodes.n8n.expressions.templates import (
    IN_BRACES,
    expressions_in,
    is_expression,
    needs_javascript,
    nodes_read_by,
    split,
    texts_in,
)
from tembory_nodes.n8n.scope import UNDEFINED, Scope, Upstream

__all__ = [
    "IN_BRACES",
    "UNDEFINED",
    "Scope",
    "Upstream",
    "check",
    "evaluate",
    "expressions_in",
    "identifier",
    "in_parameter",
    "is_expression",
    "needs_javascript",
    "nodes_read_by",
    "pieces",
    "resolve",
    "split",
    "texts_in",
]
