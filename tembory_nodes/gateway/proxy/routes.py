"""The proxy's routes, at the paths where each provider's clients ask."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from urllib.parse import urlencode
from uuid import uuid4

import anyio
from fastapi import APIRouter, FastAPI, Request, Response

from tembory_nodes.background.bridge import in_thread
from tembory_nodes.client.open_turn import fail_abandoned
from tembory_nodes.contract.errors import InvalidInput, NoConversationId
from tembory_nodes.contract.values import as_text
from tembory_nodes.gateway.bodies import json_response, read_json
from tembory_nodes.gateway.gate import AnyCaller, Caller, Projects, any_caller
from tembory_nodes.gateway.proxy.dialects import ANTHROPIC, CHAT, GEMINI, RESPONSES, dialect_of
from tembory_nodes.gateway.proxy.dialects.base import Dialect
from tembory_nodes.gateway.proxy.request import read_request, without_markers
from tembory_nodes.gateway.proxy.response import ProxyResponse, failure_response
from tembory_nodes.gateway.proxy.turns import ProxiedTurn, ProxySettings
from tembory_nodes.gateway.proxy.upstream import Refusal, Upstream, Upstreams
from tembory_nodes.gateway.routing import DirectRoute
from tembory_nodes.messages.types import Item
from tembory_nodes.providers.presets import Preset

_log = logging.getLogger(__name__)
_SWEEP_SECONDS = 30
_SWEPT_AT_ONCE = 500
# Google's Python client asks under /v1, and n8n under /v1beta. The provider is asked at its preset's version.
_GEMINI_MODELS = ("/v1/models/{model}", "/v1beta/models/{model}")
_TURNS: dict[str, Dialect] = {
    "/v1/chat/completions": CHAT,
    "/v1/responses": RESPONSES,
    "/v1/messages": ANTHROPIC,
    **{f"{model}:generateContent": GEMINI for model in _GEMINI_MODELS},
    **{f"{model}:streamGenerateContent": GEMINI for model in _GEMINI_MODELS},
    "/openai/deployments/{model}/chat/completions": CHAT,
    "/openai/responses": RESPONSES,
}
_COUNTS: dict[str, Dialect] = {
    "/v1/messages/count_tokens": ANTHROPIC,
    **{f"{model}:countTokens": GEMINI for model in _GEMINI_MODELS},
}


def proxy_router(projects: Projects, presets: Mapping[str, Preset]) -> APIRouter:
    upstreams, waits = Upstreams(presets), ProxySettings.load()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with anyio.create_task_group() as tasks:
            if presets:
                tasks.start_soon(_keep_sweeping, projects, min(_SWEEP_SECONDS, waits.proxy_wait_seconds / 2))
            yield
            tasks.cancel_scope.cancel()
        for upstream in upstreams.named.values():
            await upstream.close()

    router = APIRouter(lifespan=lifespan, include_in_schema=False)
    for path, dialect in _TURNS.items():
        complete = _turn_route(path, dialect, upstreams, waits)
        router.add_api_route(path, complete, methods=["POST"], route_class_override=DirectRoute)
    for path, dialect in _COUNTS.items():
        router.add_api_route(path, _counting_route(dialect, upstreams), methods=["POST"])
    for path in ("/v1/models", "/v1beta/models", "/openai/models"):
        router.add_api_route(path, _models_route(upstreams))
    return router


_Route = Callable[..., Awaitable[Response]]


def _turn_route(path: str, dialect: Dialect, upstreams: Upstreams, waits: ProxySettings) -> _Route:
    async def complete(http: Request) -> Response:
        caller = await any_caller(http)
        upstream = _upstream_for(http, dialect, caller, upstreams)
        address = {"method": path.partition(":")[2], "alt": http.query_params.get("alt", "")}
        body = dialect.normalized(await _read_object(http), address | http.path_params)
        try:
            request = read_request(dialect, body, await http.body(), http.headers, http.state.secret)
        except NoConversationId:
            if not dialect.is_credential_test(body):
                raise
            return json_response(dialect.answer("OK", uuid4().hex, as_text(body.get("model"))))
        turn = ProxiedTurn(caller.tembory, request, upstream, waits)
        return ProxyResponse(request, http.headers, turn, upstream)

    return complete


def _counting_route(dialect: Dialect, upstreams: Upstreams) -> _Route:
    async def count_tokens(http: Request, caller: AnyCaller) -> Response:
        """Counts the request as it is. Memory is not read, since a read may consolidate."""
        upstream = _upstream_for(http, dialect, caller, upstreams)
        path, body = dialect.counting(
            await _read_object(http), http.path_params, partial(without_markers, dialect)
        )
        try:
            async with upstream.call(dialect, path, http.headers, body) as answer:
                return json_response(await answer.body())
        except Refusal as refusal:
            return failure_response(refusal, dialect)

    return count_tokens


def _models_route(upstreams: Upstreams) -> _Route:
    async def models(http: Request, caller: AnyCaller) -> Response:
        """n8n tests a credential with this, and fills its list of models from it."""
        dialect = dialect_of(http)
        upstream = _upstream_for(http, dialect, caller, upstreams)
        paging = {name: value for name, value in http.query_params.items() if name in dialect.PAGING}
        try:
            async with upstream.call(dialect, f"models?{urlencode(paging)}", http.headers) as answer:
                return json_response(await answer.body())
        except Refusal as refusal:
            if refusal.status not in (404, 405, 501):
                return failure_response(refusal, dialect)
        return json_response(dialect.models(upstream.preset))  # Not every server lists its models.

    return models


def _upstream_for(http: Request, dialect: Dialect, caller: Caller, upstreams: Upstreams) -> Upstream:
    favourite = "azure" if http.scope["path"].startswith("/openai/") else None
    return upstreams.choose(dialect, caller.key.preset, favourite)


async def _read_object(http: Request) -> Item:
    if not isinstance(body := await read_json(http), dict):
        raise InvalidInput("The body must be a JSON object.")
    return body


async def _keep_sweeping(projects: Projects, pause_seconds: float) -> None:
    """Stores abandoned turns as failed, for the conversations in which no later turn comes to do that."""

    def sweep() -> None:
        for project, conversation in projects.keys.database.all("overdue_drafts", limit=_SWEPT_AT_ONCE):
            fail_abandoned(projects.client(project).conversation(conversation)._memory)

    while True:
        await anyio.sleep(pause_seconds)
        try:
            await in_thread(sweep)
        except Exception:
            _log.exception("Abandoned turns could not be stored. The proxy will try again.")
