"""The proxy's routes, and what runs beside them."""

import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

import anyio
from fastapi import APIRouter, FastAPI, Request, Response

from tembory_nodes.background.bridge import in_thread
from tembory_nodes.client.open_turn import fail_abandoned
from tembory_nodes.contract.errors import NotFound
from tembory_nodes.gateway.answers import json_response
from tembory_nodes.gateway.bodies import read_json
from tembory_nodes.gateway.callers import AnyCaller, Projects
from tembory_nodes.gateway.proxy.dialects import DIALECTS
from tembory_nodes.gateway.proxy.dialects.base import Dialect
from tembory_nodes.gateway.proxy.exchange import ProxyResponse, refusal_response
from tembory_nodes.gateway.proxy.request import read_request
from tembory_nodes.gateway.proxy.turns import ProxiedTurn, ProxySettings
from tembory_nodes.gateway.proxy.upstream import Refusal, Upstream
from tembory_nodes.providers.presets import Preset

_log = logging.getLogger(__name__)
_SWEEP_SECONDS = 30
_SWEPT_AT_ONCE = 500


class _Proxy:
    def __init__(self, projects: Projects, preset: Preset | None) -> None:
        self._projects = projects
        self._upstream = Upstream(preset) if preset else None
        self._waits = ProxySettings.load()

    @property
    def upstream(self) -> Upstream:
        if self._upstream is None:
            raise NotFound(
                "This gateway has no model behind it. Start it with --upstream URL or --preset NAME.",
                code="no_upstream",
            )
        return self._upstream

    def route(self, dialect: Dialect) -> Callable[..., Coroutine[Any, Any, Response]]:
        async def complete(http: Request, caller: AnyCaller) -> Response:
            upstream = self.upstream
            request = read_request(dialect, await read_json(http), await http.body(), http.headers)
            turn = ProxiedTurn(caller.tembory, request, upstream, self._waits)
            return ProxyResponse(request, turn, upstream)

        return complete

    async def models(self) -> Response:
        """n8n tests a credential with this, and fills its list of models from it."""
        try:
            async with self.upstream.call("models") as answer:
                return json_response(await answer.body())
        except Refusal as refusal:
            if refusal.status not in (404, 405, 501):
                return refusal_response(refusal)
        # Not every server lists its models.
        preset = self.upstream.preset
        model = {"id": preset.model, "object": "model", "created": 0, "owned_by": preset.provider}
        return json_response({"object": "list", "data": [model] if preset.model else []})

    @asynccontextmanager
    async def lifespan(self, app: FastAPI) -> AsyncIterator[None]:
        async with anyio.create_task_group() as tasks:
            if self._upstream:
                tasks.start_soon(self._keep_sweeping)
            yield
            tasks.cancel_scope.cancel()
        if self._upstream:
            await self._upstream.close()

    async def _keep_sweeping(self) -> None:
        while True:
            await anyio.sleep(min(_SWEEP_SECONDS, self._waits.proxy_wait_seconds / 2))
            try:
                await in_thread(self._sweep)
            except Exception:
                _log.exception("Abandoned turns could not be stored. The proxy will try again.")

    def _sweep(self) -> None:
        """In a conversation that goes on, the next turn does this."""
        for project, conversation in self._projects.keys.database.all("overdue_drafts", limit=_SWEPT_AT_ONCE):
            fail_abandoned(self._projects.client(project).conversation(conversation)._memory)


def proxy_router(projects: Projects, upstream: Preset | None) -> APIRouter:
    """The routes that go under /v1."""
    proxy = _Proxy(projects, upstream)
    router = APIRouter(lifespan=proxy.lifespan, include_in_schema=False)
    for path, dialect in DIALECTS.items():
        router.add_api_route(f"/{path}", proxy.route(dialect), methods=["POST"])
    router.add_api_route("/models", proxy.models)
    return router
