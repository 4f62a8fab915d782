"""A short way to the routes that every turn uses. FastAPI's usual way costs about as much as a database query."""

from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.routing import BaseRoute, Match, NoMatchFound
from starlette.types import Receive, Scope, Send

Handler = Callable[[Request], Coroutine[Any, Any, Response]]


class DirectRoute(APIRoute):
    """A route whose endpoint takes the request itself, so that FastAPI has no dependencies to solve."""

    def get_route_handler(self) -> Handler:
        return self.endpoint


class Shortcuts(BaseRoute):
    """Finds direct routes by their exact path, where the router would try every route's pattern in turn."""

    def __init__(self, routes: Iterable[BaseRoute]) -> None:
        self._routes = {
            (method, route.path): (route, route.get_route_handler())
            for route in routes
            if isinstance(route, DirectRoute) and not route.param_convertors
            for method in route.methods or ()
        }

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        found = self._routes.get((scope.get("method", ""), scope["path"]))
        return (Match.FULL, {"route": found[0]}) if found else (Match.NONE, {})

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        _, handler = self._routes[scope["method"], scope["path"]]
        response = await handler(Request(scope, receive))
        await response(scope, receive, send)

    def url_path_for(self, name: str, /, **path_params: Any) -> Any:
        raise NoMatchFound(name, path_params)
