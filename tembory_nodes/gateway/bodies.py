"""Request bodies: how they are read, and the fields that several routes share."""

import json
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import BeforeValidator, Field
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders

from tembory_nodes.channels import usable_id
from tembory_nodes.contract.errors import InvalidInput, LimitExceeded
from tembory_nodes.contract.values import Name, check_depth
from tembory_nodes.store.wire import Arguments

# The levels that a request wraps around a user's value. The store checks the value itself.
_ENVELOPE_DEPTH = 8
_INLINE_BYTES = 64 * 1024


async def read_json(request: Request) -> Any:
    """The body, whatever its content type says. Raises InvalidInput, or LimitExceeded if it is too deep."""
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


class _ParsedRequest(Request):
    content: bytes
    parsed: Any

    async def body(self) -> bytes:
        return self.content

    async def json(self) -> Any:
        return self.parsed


class JsonRoute(APIRoute):
    """Reads its body with `read_json`, so a bare `curl -d` works and a bad body gets our own error."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def parse_first(request: Request) -> Response:
            parsed = _ParsedRequest(request.scope, request.receive)
            parsed.content = await request.body()
            parsed.parsed = await read_json(request) if parsed.content else None
            MutableHeaders(scope=request.scope)["content-type"] = "application/json"
            return await handle(parsed)

        return parse_first


def _usable(value: Any) -> str:
    """Platforms have numeric ids, and a workflow's broken expression would give strangers one memory."""
    if (usable := usable_id(value)) is None:
        raise InvalidInput("it is blank, undefined or an unevaluated expression. Pass the id itself")
    return usable


Id = Annotated[Name, BeforeValidator(_usable)]
Limit = Annotated[int, Field(ge=1, le=1000)]


class InConversation(Arguments):
    conversation: Id
    """Any id that stays the same from message to message."""
    user: Id | None = None
    """Who is talking, for facts and policies that follow a user across conversations."""
