"""Every error that the package raises.

TemboryError
├── InvalidInput          the caller sent something wrong; sending it again won't help
│   ├── LimitExceeded
│   └── NoConversationId
│       └── NotAMessage
├── NotFound
├── AccessDenied
├── Conflict              the stored state has moved on: a reused key, a stale revision, a lost lease
│   └── ConversationBusy
├── BudgetExceeded
├── StoreError
│   └── StoreUnavailable  trying again later may help
├── ModelError
├── EmbeddingError
├── ActionBlocked
├── ToolFailed            raised by tools, to say that nothing took effect
├── NodeError
└── PluginError
"""

from typing import Any


class TemboryError(Exception):
    """Says what happened and what to do. `code` is stable, and `facts` holds the details as JSON values."""

    code = "error"

    def __init__(self, message: str = "", *, code: str | None = None, **facts: Any) -> None:
        super().__init__(message)
        self.code = code or self.code
        self.facts = facts

    def to_json(self) -> dict[str, Any]:
        return {"code": self.code, "message": str(self), **self.facts}


class InvalidInput(TemboryError, ValueError):
    code = "invalid_input"


class LimitExceeded(InvalidInput):
    code = "limit_exceeded"


class NoConversationId(InvalidInput):
    code = "no_conversation_id"


class NotAMessage(NoConversationId):
    code = "not_a_message"


class NotFound(TemboryError):
    code = "not_found"


class AccessDenied(TemboryError):
    code = "access_denied"


class Conflict(TemboryError):
    code = "conflict"


class ConversationBusy(Conflict):
    code = "conversation_busy"


class BudgetExceeded(TemboryError):
    code = "budget_exceeded"


class StoreError(TemboryError):
    code = "store_error"


class StoreUnavailable(StoreError):
    code = "store_unavailable"


class ModelError(TemboryError):
    code = "model_error"


class EmbeddingError(TemboryError):
    code = "embedding_error"


class ActionBlocked(TemboryError):
    code = "action_blocked"


class ToolFailed(TemboryError):
    """Raise this from a tool when it certainly had no effect, so that the guard allows a retry."""

    code = "tool_failed"


class NodeError(TemboryError):
    code = "node_error"


class PluginError(TemboryError):
    code = "plugin_error"


def missing_extra(extra: str, purpose: str) -> TemboryError:
    return TemboryError(
        f"{purpose} needs the '{extra}' extra. In a clone of tembory-nodes, run: pip install '.[{extra}]'",
        code="missing_extra",
        extra=extra,
    )
