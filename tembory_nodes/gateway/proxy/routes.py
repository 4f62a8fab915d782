"""The proxy's routes, from a request's arrival to its last byte. They wait with no thread and no connection."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager
from functools import partial
from typing import Any

import anyio
from fastapi import APIRouter, FastAPI, Request, Response
from starlette.types import Receive, Scope, Send

from tembory_nodes.background.bridge import in_thread
from tembory_nodes.client.open_turn import fail_abandoned
from tembory_nodes.contract.errors import NotFound, TemboryError
from tembory_nodes.contract.values import check_name
from tembory_nodes.gateway.bodies import as_ours, error_response, json_response, read_json
from tembory_nodes.gateway.gate import AnyCaller, Projects
from tembory_nodes.gateway.proxy.dialects import DIALECTS
from tembory_nodes.gateway.proxy.dialects.base import Dialect
from tembory_nodes.gateway.proxy.request import ClientRequest, read_request
from tembory_nodes.gateway.proxy.turns import ProxiedTurn, ProxySettings
from tembory_nodes.gateway.proxy.upstream import Answer, Refusal, Upstream
from tembory_nodes.messages.parts import MALFORMED
from tembory_nodes.messages.types import Item, Message
from tembory_nodes.providers.presets import Preset
from tembory_nodes.store.remote import error_body

_log = logging.getLogger(__name__)
_SWEEP_SECONDS = 30
_SWEPT_AT_ONCE = 500
_STREAM_HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}


def _refusal_response(refusal: Refusal) -> Response:
    # An error inside a stream came with a 200, which would be wrong where nothing has been sent yet.
    if refusal.status == 200:
        found = refusal.to_json()
        error = found.get("error") or found.get("response", {}).get("error") or found
        return json_response({"error": error}, 502, dict(refusal.headers))
    return Response(refusal.content, refusal.status, refusal.headers)


class ProxyResponse(Response):
    """Does its work while it is sent, because the status is known only at the provider's first event."""

    def __init__(self, request: ClientRequest, turn: ProxiedTurn, upstream: Upstream) -> None:
        super().__init__()
        self._request = request
        self._turn = turn
        self._upstream = upstream
        self._relay = request.dialect.Stream(request.body)
        self._passed_headers: Mapping[str, str] = {}
        self._streaming = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_cancel_on_disconnect, receive, tasks.cancel_scope)
            if response := await self._respond():
                await response(scope, receive, send)
            tasks.cancel_scope.cancel()

    async def _respond(self) -> Response | None:
        """The whole response, or None once it has been streamed."""
        problem, body = "The client went away before the answer.", None
        try:
            body = await self._converse()
            if not self._request.streams:
                return json_response(body, 200, dict(self._passed_headers))
            with self._reading():
                ending = self._relay.close(body)
        except Exception as raised:
            if not isinstance(raised, TemboryError | Refusal):
                _log.exception("The proxy failed.")
            error = raised if isinstance(raised, Refusal) else as_ours(raised)
            problem = str(error)
            if not self._streaming:
                return _refusal_response(error) if isinstance(error, Refusal) else error_response(error)
            ending = [self._relay.fail(error.to_json() if isinstance(error, Refusal) else error_body(error))]
        finally:
            if body is None:
                with anyio.CancelScope(shield=True):
                    await in_thread(partial(self._turn.interrupt, problem))
        await self._emit(ending, more=False)
        return None

    async def _converse(self) -> Item:
        """Ask the model until it answers, or wants a tool that the client may run."""
        body = await in_thread(self._turn.begin)
        if self._turn.unanswered:
            self._passed_headers = {"x-tembory-unanswered": self._turn.unanswered}
        usage = None
        while body is None:
            answer, reply = await self._ask()
            if usage := _added(usage, answer.get("usage")):
                answer["usage"] = usage
            body = await in_thread(partial(self._turn.take, answer, reply))
        return body

    async def _ask(self) -> tuple[Item, Message]:
        dialect = self._request.dialect
        with anyio.move_on_after(self._upstream.endpoint.deadline_seconds):
            async with self._upstream.call(dialect.PATH, self._turn.upstream_request()) as answer:
                self._passed_headers = answer.headers
                body = await self._pass_on(answer) if answer.streams else await answer.body()
            with self._reading():
                reply = dialect.reply(body)
                for call in reply.calls:
                    check_name(call.name, "tool's name")  # Or the guard's refusal would blame the client.
                return body, reply
        raise self._upstream.too_late()

    async def _pass_on(self, answer: Answer) -> Item:
        async with aclosing(answer.events()) as events:
            async for event in events:
                with self._reading():
                    frames = self._relay.feed(event)
                if frames and self._request.streams:
                    await self._emit(frames)
        if (body := self._relay.gathered()) is None:
            raise self._upstream.bad_reply()
        return body

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except MALFORMED as cause:
            raise self._upstream.bad_reply() from cause

    async def _emit(self, frames: Iterable[bytes], more: bool = True) -> None:
        if not self._streaming:
            self._streaming = True
            headers = {**self._passed_headers, **_STREAM_HEADERS}
            raw = [(name.encode(), value.encode()) for name, value in headers.items()]
            await self._send({"type": "http.response.start", "status": 200, "headers": raw})
        await self._send({"type": "http.response.body", "body": b"".join(frames), "more_body": more})


async def _cancel_on_disconnect(receive: Receive, scope: anyio.CancelScope) -> None:
    """A call that is claimed for a client that has gone would never be run, and would block its retry."""
    while (await receive())["type"] != "http.disconnect":
        continue
    scope.cancel()


def _added(total: Any, more: Any) -> Any:
    """Usage of two calls, with its details, in the provider's own shape."""
    if isinstance(total, dict) and isinstance(more, dict):
        return total | {name: _added(total.get(name), value) for name, value in more.items()}
    if type(total) in (int, float) and type(more) in (int, float):
        return total + more
    return total if more is None else more


def proxy_router(projects: Projects, preset: Preset | None) -> APIRouter:
    """The routes that go under /v1."""
    provider = Upstream(preset) if preset else None
    waits = ProxySettings.load()

    def upstream() -> Upstream:
        if provider is None:
            raise NotFound(
                "This gateway has no model behind it. Start it with --upstream URL or --preset NAME.",
                code="no_upstream",
            )
        return provider

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with anyio.create_task_group() as tasks:
            if provider:
                tasks.start_soon(_keep_sweeping, projects, min(_SWEEP_SECONDS, waits.proxy_wait_seconds / 2))
            yield
            tasks.cancel_scope.cancel()
        if provider:
            await provider.client.aclose()

    def route(dialect: Dialect) -> Callable[..., Awaitable[Response]]:
        async def complete(http: Request, caller: AnyCaller) -> Response:
            model = upstream()
            request = read_request(dialect, await read_json(http), await http.body(), http.headers)
            return ProxyResponse(request, ProxiedTurn(caller.tembory, request, model, waits), model)

        return complete

    async def models() -> Response:
        return await _list_models(upstream())

    router = APIRouter(lifespan=lifespan, include_in_schema=False)
    for path, dialect in DIALECTS.items():
        router.add_api_route(f"/{path}", route(dialect), methods=["POST"])
    router.add_api_route("/models", models)
    return router


async def _list_models(upstream: Upstream) -> Response:
    """n8n tests a credential with this, and fills its list of models from it."""
    try:
        async with upstream.call("models") as answer:
            return json_response(await answer.body())
    except Refusal as refusal:
        if refusal.status not in (404, 405, 501):
            return _refusal_response(refusal)
    # Not every server lists its models.
    preset = upstream.preset
    model = {"id": preset.model, "object": "model", "created": 0, "owned_by": preset.provider}
    return json_response({"object": "list", "data": [model] if preset.model else []})


async def _keep_sweeping(projects: Projects, pause_seconds: float) -> None:
    """Store abandoned turns as failed. In a conversation that goes on, the next turn does this."""

    def sweep() -> None:
        for project, conversation in projects.keys.database.all("overdue_drafts", limit=_SWEPT_AT_ONCE):
            fail_abandoned(projects.client(project).conversation(conversation)._memory)

    while True:
        await anyio.sleep(pause_seconds)
        try:
            await in_thread(sweep)
        except Exception:
            _log.exception("Abandoned turns could not be stored. The proxy will try again.")
