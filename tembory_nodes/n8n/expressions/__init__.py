"""n8n's `={{ … }}` expressions, as far as they only access data. Nothing here runs code."""

from tembory_nodes.n8n.expressions.evaluation import (
    evaluate,
    expressions_in,
    identifier,
    is_expression,
    pieces,
    resolve,
    texts_in,
)
from tembory_nodes.n8n.expressions.scope import OtherNodes, Scope, Upstream
from tembory_nodes.n8n.expressions.syntax import parse

__all__ = [
    "OtherNodes",
    "Scope",
    "Upstream",
    "evaluate",
    "expressions_in",
    "identifier",
    "is_expression",
    "parse",
    "pieces",
    "resolve",
    "texts_in",
]
