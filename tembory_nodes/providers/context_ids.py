"""The `contextId` of a call in the chat node's history, which carries the provider's opaque fields."""

import base64
import json
from typing import Any

_PREFIX = "ctx1."


def pack(call_id: str, provider_fields: dict[str, Any], opaque: dict[str, Any] | None = None) -> str:
    """The call's own id, if there is nothing to carry."""
    if not provider_fields and not opaque:
        return call_id
    return _PREFIX + base64.urlsafe_b64encode(json.dumps([provider_fields, opaque or {}]).encode()).decode()


def unpack(context_id: object) -> tuple[dict[str, Any], dict[str, Any]]:
    """The call's provider fields and its message's opaque parts. Both are empty for any other id."""
    if isinstance(context_id, str) and context_id.startswith(_PREFIX):
        try:
            provider_fields, opaque = json.loads(base64.urlsafe_b64decode(context_id.removeprefix(_PREFIX)))
            return dict(provider_fields), dict(opaque)
        except (ValueError, TypeError, RecursionError):
            pass
    return {}, {}
