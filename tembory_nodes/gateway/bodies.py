"""Reads the JSON of requests, and writes results and errors as responses."""

import json
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException

from tembory_nodes.contract import errors
from tembory_nodes.contract.base import invalid
from tembory_nodes.contract.errors import InvalidInput, LimitExceeded, NotFound, TemboryError
from tembory_nodes.contract.values import check_depth, strict_json
from tembory_nodes.store import remote

# A request may wrap this many levels around a user's value. The store checks the depth of the value itself.
_ENVELOPE_DEPTH = 8
_INLINE_BYTES = 64 * 1024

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


async def read_json(request: Request) -> Any:
    """Parses the body, whatever its content type. Raises InvalidInput, or LimitExceeded if it is too deep."""
    body, limit = await request.body(), request.state.caller.tembory.settings.max_json_depth
    if len(body) <= _INLINE_BYTES:
        return _parse(body, limit)
    return await run_in_threadpool(_parse, body, limit)


def _parse(body: bytes, limit: int) -> Any:
    try:
        value = json.loads(body)
        if body.count(b"[") + body.count(b"{") > limit:
            check_depth(value, limit + _ENVELOPE_DEPTH)
    except (RecursionError, LimitExceeded):
        raise LimitExceeded(
            f"The body is nested more than {limit} levels deep (max_json_depth). "
            "Flatten the value, or pass it as text.",
            limit="max_json_depth",
        ) from None
    except ValueError as error:
        cause = "it is not UTF-8" if isinstance(error, UnicodeError) else error
        raise InvalidInput(f"The body is not valid JSON: {cause}.", code="invalid_json") from None
    return value


class _JsonRequest(Request):
    async def json(self) -> Any:
        return await read_json(self)


class JsonRoute(APIRoute):
    """A route that reads its body with `read_json`, so that a bare `curl -d` works and bad JSON gets our own error."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_as_json(request: Request) -> Response:
            MutableHeaders(scope=request.scope)["content-type"] = "application/json"
            return await handle(_JsonRequest(request.scope, request.receive))

        return handle_as_json


def json_response(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(strict_json(value, remote.as_fields), status, headers, media_type="application/json")


def as_ours(error: Exception) -> TemboryError:
    match error:
        case TemboryError():
            return error
        case HTTPException(__cause__=TemboryError() as cause):  # FastAPI wraps what `read_json` raises.
            return cause
        case RequestValidationError():
            problems = [problem | {"loc": problem["loc"][1:] or problem["loc"]} for problem in error.errors()]
            return invalid("request", problems)
        case HTTPException(status_code=404):
            return NotFound(
                "There is no such route. The proxy's base URL ends in /v1 for OpenAI's clients, and has no "
                "path for Anthropic's, Google's and Azure's. It offers chat and models. "
                "/openapi.json lists the API's routes.",
                code="no_route",
            )
        case HTTPException(status_code=405):
            allow = (error.headers or {}).get("Allow", "")
            return InvalidInput(
                "This route takes another method. See /openapi.json.", code="method_not_allowed", allow=allow
            )
        case HTTPException():
            return InvalidInput(error.detail)
    return TemboryError("The gateway failed. Its log says why.", code="internal_error")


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
        # OpenAI's clients would retry after a 409, and the retry would count as a new message.
        case "erased":
            return {"x-should-retry": "false"}
        case "method_not_allowed":
            return {"allow": error.facts["allow"]}
    return {}


def error_response(error: TemboryError) -> Response:
    return json_response(remote.error_body(error), status_of(error), headers_of(error))
