"""Answers a proxied request. While the model works, this holds no thread and no database connection."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import aclosing, contextmanager
from functools import partial
from typing import Any

import anyio
from fastapi import Response
from starlette.types import Receive, Scope, Send

from tembory_nodes.background.bridge import in_thread
from tembory_nodes.contract.errors import TemboryError
from tembory_nodes.contract.values import as_text, check_name
from tembory_nodes.gateway.bodies import as_ours, headers_of, json_response, status_of
from tembory_nodes.gateway.proxy.dialects.base import Dialect
from tembory_nodes.gateway.proxy.request import ClientRequest
from tembory_nodes.gateway.proxy.turns import ProxiedTurn
from tembory_nodes.gateway.proxy.upstream import Answer, Refusal, Upstream
from tembory_nodes.messages.fitting.parameters import without_refused
from tembory_nodes.messages.parts import MALFORMED
from tembory_nodes.messages.types import Item, Message
from tembory_nodes.store.remote import error_body
from tembory_nodes.telemetry.models import ModelCall

_log = logging.getLogger(__name__)
_NAMES_USAGE = re.compile("stream_options|include_usage")
_STREAM_HEADERS = {"cache-control": "no-cache", "x-accel-buffering": "no"}


def failure_response(error: TemboryError | Refusal, dialect: Dialect) -> Response:
    if isinstance(error, Refusal):
        return json_response(_failure(error, dialect), error.status_for_client, dict(error.headers))
    return json_response(_failure(error, dialect), status_of(error), headers_of(error))


def _failure(error: TemboryError | Refusal, dialect: Dialect) -> Item:
    """Returns the error in the shape that the client's own provider would give it."""
    if isinstance(error, Refusal):
        return error.to_json(dialect)
    return dialect.error(status_of(error), error_body(error)["error"])


class ProxyResponse(Response):
    """Does its work while it is sent, because the status is known only at the provider's first event."""

    def __init__(
        self, request: ClientRequest, headers: Mapping[str, str], turn: ProxiedTurn, upstream: Upstream
    ) -> None:
        super().__init__()
        self._request = request
        self._turn = turn
        self._upstream = upstream
        self._relay = request.dialect.relay(request.body)
        self._clients_headers = headers
        self._own_headers: dict[str, str] = {}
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
                return json_response(body, 200, {**self._passed_headers, **self._own_headers})
            with self._reading():
                ending = self._relay.close(body)
        except Exception as raised:
            if not isinstance(raised, TemboryError | Refusal):
                _log.exception("The proxy failed.")
            error = raised if isinstance(raised, Refusal) else as_ours(raised)
            problem = str(error)
            if not self._streaming:
                return failure_response(error, self._request.dialect)
            ending = [self._relay.fail(_failure(error, self._request.dialect))]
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
            self._own_headers["x-tembory-unanswered"] = self._turn.unanswered
        usage, field = None, self._request.dialect.USAGE
        while body is None:
            with self._turn.model_call() as traced:
                answer, reply = await self._ask(traced)
            if usage := _added(usage, answer.get(field)):
                answer[field] = usage
            body = await in_thread(partial(self._turn.take, answer, reply))
        return body

    async def _ask(self, traced: ModelCall | None) -> tuple[Item, Message]:
        dialect = self._request.dialect
        with anyio.move_on_after(self._upstream.endpoint.deadline_seconds):
            request = self._turn.upstream_request()
            if traced:
                traced.asked(partial(dialect.messages, request))
            try:
                body = await self._call_with_usage(request)
            except Refusal as refusal:
                if (retry := without_refused(request, refusal.status, refusal.content)) is None:
                    raise
                _log.warning("%s", retry.warning)
                self._own_headers["x-tembory-warning"] = retry.warning
                body = await self._call_with_usage(retry.body)
            self._turn.count_tokens(body, traced)
            with self._reading():
                reply = dialect.reply(body)
                for call in reply.calls:
                    # Otherwise the guard's error would blame the client.
                    check_name(call.name, "tool's name")
                if traced:
                    ending = "toolCalls" if reply.calls else "stop"
                    traced.answered(reply, "length" if dialect.is_cut_off(body) else ending)
                return body, reply
        raise self._upstream.too_late()

    async def _call_with_usage(self, request: Item) -> Item:
        """Asks for the usage too. A server that refuses that option is not asked again, and the client is not told."""
        model = as_text(request.get("model") or "")
        asking = self._request.dialect.with_usage(request)
        if asking == request or model in self._upstream.without_usage:
            return await self._call(request)
        try:
            return await self._call(asking)
        except Refusal as refusal:
            if refusal.status not in (400, 422) or not _NAMES_USAGE.search(as_text(refusal.content)):
                raise
        body = await self._call(request)
        self._upstream.without_usage.add(model)
        return body

    async def _call(self, request: Item) -> Item:
        dialect = self._request.dialect
        path = dialect.path(self._request.body)
        async with self._upstream.call(dialect, path, self._clients_headers, request) as answer:
            self._passed_headers = answer.headers
            return await self._pass_on(answer) if answer.streams else await answer.body()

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
            headers = {**self._passed_headers, **self._own_headers, **_STREAM_HEADERS}
            headers["content-type"] = self._relay.media_type
            raw = [(name.encode(), value.encode()) for name, value in headers.items()]
            await self._send({"type": "http.response.start", "status": 200, "headers": raw})
        await self._send({"type": "http.response.body", "body": b"".join(frames), "more_body": more})


async def _cancel_on_disconnect(receive: Receive, scope: anyio.CancelScope) -> None:
    """A call that is claimed for a client that has gone would never be run, and would block its retry."""
    while (await receive())["type"] != "http.disconnect":
        continue
    scope.cancel()


def _added(total: Any, more: Any) -> Any:
    """Adds up the usage of two calls, with its details, in the provider's own shape."""
    if isinstance(total, dict) and isinstance(more, dict):
        return total | {name: _added(total.get(name), value) for name, value in more.items()}
    if type(total) in (int, float) and type(more) in (int, float):
        return total + more
    return total if more is None else more
