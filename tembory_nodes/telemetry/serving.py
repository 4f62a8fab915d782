"""The gateway's requests. Only the route's template is recorded, since a path or a query may hold an id or a key."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from tembory_nodes.telemetry.metrics import OTHER, REQUESTS
from tembory_nodes.telemetry.spans import Work, api, ignoring_errors, is_on

_Fields = MutableMapping[str, Any]
_Receive = Callable[[], Awaitable[_Fields]]
_Send = Callable[[_Fields], Awaitable[None]]
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


class TracedRequests:
    """ASGI middleware. A request that brings no trace gets a span only if its path `starts_trace`."""

    def __init__(
        self, app: Callable[[_Fields, _Receive, _Send], Awaitable[None]], starts_trace: Callable[[str], bool]
    ) -> None:
        self._app, self._starts_trace = app, starts_trace

    async def __call__(self, scope: _Fields, receive: _Receive, send: _Send) -> None:
        if scope["type"] != "http" or not is_on():
            return await self._app(scope, receive, send)
        with (
            api().without_baggage()
        ):  # The host's instrumentation would pass a client's baggage on to providers.
            if not api().is_in_trace():
                return await self._trace(scope, receive, send)
            with ignoring_errors():  # The host traces requests itself.
                api().hide_query()
            await self._app(scope, receive, send)

    async def _trace(self, scope: _Fields, receive: _Receive, send: _Send) -> None:
        parent = api().span_in(
            {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        )
        has_span = parent is not None or self._starts_trace(scope["path"])
        method = scope["method"] if scope["method"] in _METHODS else OTHER
        attributes = {"http.request.method": method, "url.scheme": scope.get("scheme", "http")}
        work = Work(method, REQUESTS, attributes, "SERVER", parent, borrows=not has_span)
        is_answered = False

        async def sending(message: _Fields) -> None:
            nonlocal is_answered
            is_answered = message["type"] != "http.response.start" and not message.get("more_body")
            if message["type"] == "http.response.start":
                work.attributes["http.response.status_code"] = status = message["status"]
                if status >= 500:
                    work.fail(status)
            await send(message)

        with work.running():
            try:
                await self._app(scope, receive, sending)
                if not is_answered:
                    work.fail("client_disconnected")
            finally:
                if route := getattr(scope.get("route"), "path", None):
                    work.attributes["http.route"] = route
                    work.span.update_name(f"{method} {route}")
