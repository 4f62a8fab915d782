"""One request, from its arrival to its last byte. It waits for the provider with no thread and no connection."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import aclosing, contextmanager
from functools import partial
from typing import Any

import anyio
from fastapi import Response
from starlette.types import Receive, Scope, Send

from tembory_nodes.background.bridge import in_thread
from tembory_nodes.contract.errors import TemboryError
from tembory_nodes.contract.values import check_name
from tembory_nodes.gateway.answers import error_response, json_response
from tembory_nodes.gateway.proxy.request import ClientRequest
from tembory_nodes.gateway.proxy.turns import ProxiedTurn
from tembory_nodes.gateway.proxy.upstream import Answer, Refusal, Upstream
from tembory_nodes.messages.parts import MALFORMED
from tembory_nodes.messages.types import Item, Message
from tembory_nodes.store.wire import error_body

_log = logging.getLogger(__name__)
_STREAM_HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}


def refusal_response(refusal: Refusal) -> Response:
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
        self._relay = request.dialect.relay(request.body)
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
            error = _known(raised)
            problem = str(error)
            if not self._streaming:
                return refusal_response(error) if isinstance(error, Refusal) else error_response(error)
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


def _known(error: Exception) -> TemboryError | Refusal:
    if isinstance(error, TemboryError | Refusal):
        return error
    _log.error("The proxy failed.", exc_info=error)
    return TemboryError("The gateway failed. Its log says why.", code="internal_error")


def _added(total: Any, more: Any) -> Any:
    """Usage of two calls, with its details, in the provider's own shape."""
    if isinstance(total, dict) and isinstance(more, dict):
        return total | {name: _added(total.get(name), value) for name, value in more.items()}
    if type(total) in (int, float) and type(more) in (int, float):
        return total + more
    return total if more is None else more
