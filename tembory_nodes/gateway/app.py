"""Puts the gateway together, and runs it on uvicorn."""

import gc
import logging
import math
import socket
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from typing import Any

import anyio.to_thread
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from starlette.exceptions import HTTPException

from tembory_nodes.contract.errors import InvalidInput, StoreError, StoreUnavailable, TemboryError
from tembory_nodes.contract.settings import Settings
from tembory_nodes.gateway import api, store_api
from tembory_nodes.gateway.bodies import as_ours, error_response
from tembory_nodes.gateway.gate import INSPECTOR, Gate, Projects, is_inspector, is_proxied
from tembory_nodes.gateway.inspector import routes as inspector
from tembory_nodes.gateway.inspector.routes import error_page
from tembory_nodes.gateway.proxy.dialects import dialect_of
from tembory_nodes.gateway.proxy.response import failure_response
from tembory_nodes.gateway.proxy.routes import proxy_router
from tembory_nodes.gateway.rate import RateLimit
from tembory_nodes.gateway.routing import Shortcuts
from tembory_nodes.providers.presets import Preset
from tembory_nodes.store.postgres.courier import Courier
from tembory_nodes.store.remote import PREFIX
from tembory_nodes.telemetry.serving import TracedRequests

_BACKLOG = 2048

_log = logging.getLogger(__name__)


def create_app(
    settings: Settings, upstream: Preset | Mapping[str, Preset] | None = None, rate: RateLimit | None = None
) -> FastAPI:
    """Makes the HTTP API, the inspector and the proxy. `upstream` is one preset, or several by their names."""
    projects, rate = Projects(settings), rate or RateLimit(settings.max_requests_per_minute)
    app = FastAPI(
        title="Tembory gateway",
        summary="Agent memory and an action guard.",
        version=version("tembory-nodes"),
        lifespan=_lifespan,
        redirect_slashes=False,
        docs_url=None,  # These two pages load their scripts from other sites.
        redoc_url=None,
        # FastAPI's own telemetry would record paths, queries and the text of errors. Older versions have none.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.projects = projects
    app.add_middleware(Gate, projects=projects, rate=rate, refuse=_refuse)
    app.add_middleware(TracedRequests, starts_trace=_starts_trace)
    # Only an error that reaches the handler for `Exception` is logged.
    for kind in (TemboryError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _refuse)
    app.include_router(api.router)
    app.include_router(inspector.router)
    presets = {"default": upstream} if isinstance(upstream, Preset) else upstream or {}
    app.include_router(proxy := proxy_router(projects, presets))
    app.router.routes.insert(0, Shortcuts([*proxy.routes, *store_api.router.routes]))

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return RedirectResponse(INSPECTOR)

    @app.get("/health", summary="Check that the gateway can write to its database")
    async def health() -> dict[str, str]:
        check = partial(projects.keys.database.one, "check_health")
        await projects.for_anyone(check, settings.connect_timeout_seconds, "connect_timeout_seconds")
        return {"status": "ok"}

    return app


def _starts_trace(path: str) -> bool:
    """A proxied turn starts its own trace, and a lone call of the store is not worth one."""
    return path.startswith("/api/") and not path.startswith(f"{PREFIX}/")


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    # Threads that wait for a lock or a summary model must not keep other requests waiting, so there is no limit
    # on threads. They hold no connection, and deadlines and each key's rate keep their number down.
    anyio.to_thread.current_default_thread_limiter().total_tokens = math.inf
    projects: Projects = app.state.projects
    courier = Courier(projects.keys.database, everywhere=projects.settings)
    try:
        yield
    finally:
        courier.stop()


async def _refuse(request: Request, raised: Exception) -> Response:
    error = as_ours(raised)
    if isinstance(error, StoreError) and not hasattr(request.state, "caller"):
        # The error names the database, which a caller with an unchecked key must not see.
        _log.error("%s", error)
        if limit := error.facts.get("limit"):
            error = StoreUnavailable(f"The gateway's database gave no answer in time ({limit}).", limit=limit)
        else:
            error = StoreUnavailable("The gateway can't use its database. Its log says why.")
    if is_proxied(request.scope["path"]):
        return failure_response(error, dialect_of(request))
    return error_page(request, error) if is_inspector(request) else error_response(error)


def listen(host: str, port: int) -> socket.socket:
    """Takes the port before the server starts, so that the address can be printed and a clash is a plain error."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, TypeError) as error:
        raise InvalidInput(
            f"Cannot listen on {host}:{port}: {error}. Choose another --host or --port."
        ) from None
    # Connections inherit this. Without it, each answer waits 40 ms between its head and its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_for(app: FastAPI) -> uvicorn.Server:
    """Start it with `.run([listener])`."""
    return uvicorn.Server(config_for(app))


def ease_garbage_collection() -> None:
    """Call this in a process that only serves, once its app is made."""
    gc.freeze()  # The modules and routes stay for good, so no collection needs to walk through them.
    gc.set_threshold(20_000)  # One turn alone makes more objects than the usual 700.


def config_for(app: Callable[..., Any], **options: Any) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        backlog=_BACKLOG,
        log_level="warning",
        access_log=False,  # URLs hold conversation ids, which are often phone numbers.
        server_header=False,
        # httptools is faster, but it limits no header's size, and loses the body of a request that offers HTTP/2.
        http="h11",
        ws="none",
        lifespan="on",
        timeout_keep_alive=75,  # Clients drop an idle connection sooner, so none is closed as they reuse it.
        timeout_graceful_shutdown=30,
        **options,
    )
