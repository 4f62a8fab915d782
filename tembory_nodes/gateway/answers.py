"""Results and errors as HTTP responses."""

from typing import Any

from fastapi import Response

from tembory_nodes.contract import errors
from tembory_nodes.contract.errors import TemboryError
from tembory_nodes.contract.values import strict_json
from tembory_nodes.store import wire

_BY_CODE = {"invalid_key": 401, "method_not_allowed": 405, "version_mismatch": 426, "rate_limited": 429}
_BY_CLASS = {
    errors.InvalidInput: 400,
    errors.AccessDenied: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.ActionBlocked: 409,
    errors.BudgetExceeded: 422,
    errors.EmbeddingError: 422,
    errors.ModelError: 502,
    errors.StoreUnavailable: 503,
}
_SIZE_LIMITS = ("max_turn_bytes", "max_recording_bytes", "max_json_depth")


def json_response(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(strict_json(value, wire.as_fields), status, headers, media_type="application/json")


def status_of(error: TemboryError) -> int:
    if error.facts.get("limit") in _SIZE_LIMITS:
        return 413
    by_class = (status for kind, status in _BY_CLASS.items() if isinstance(error, kind))
    return _BY_CODE.get(error.code) or next(by_class, 500)


def headers_of(error: TemboryError) -> dict[str, str]:
    match error.code:
        case "invalid_key":
            return {"www-authenticate": "Bearer"}
        case "rate_limited":
            return {"retry-after": str(error.facts.get("retry_after_seconds", 1))}
        case "method_not_allowed":
            return {"allow": error.facts["allow"]}
    return {}


def error_response(error: TemboryError) -> Response:
    return json_response(wire.error_body(error), status_of(error), headers_of(error))
