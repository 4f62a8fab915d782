"""Puts the gateway together."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

import anyio.to_thread
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from starlette.exceptions import HTTPException

from tembory_nodes.contract.errors import (
    InvalidInput,
    LimitExceeded,
    NotFound,
    StoreError,
    StoreUnavailable,
    TemboryError,
)
from tembory_nodes.contract.settings import Settings
from tembory_nodes.gateway import api
from tembory_nodes.gateway.answers import error_response
from tembory_nodes.gateway.callers import Projects
from tembory_nodes.gateway.gate import INSPECTOR, Gate, is_inspector
from tembory_nodes.gateway.inspector import routes as inspector
from tembory_nodes.gateway.inspector.sessions import error_page
from tembory_nodes.gateway.proxy import proxy_router
from tembory_nodes.providers.presets import Preset

# A thread that waits for a summary model holds no connection, so there can be many more of them.
_THREADS = 256

_log = logging.getLogger(__name__)


def create_app(settings: Settings, upstream: Preset | None = None) -> FastAPI:
    """The HTTP API, the inspector, and the proxy in front of `upstream`."""
    projects = Projects(settings)
    app = FastAPI(
        title="Tembory gateway",
        summary="Agent memory and an action guard.",
        version=version("tembory-nodes"),
        lifespan=_lifespan,
        redirect_slashes=False,
        docs_url=None,  # These two pages load their scripts from other sites.
        redoc_url=None,
    )
    app.state.projects = projects
    app.add_middleware(Gate, projects=projects, refuse=_refuse)
    # Only an error that reaches the handler for `Exception` is logged.
    for kind in (TemboryError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _handle)
    app.include_router(api.router)
    app.include_router(inspector.router)
    app.include_router(proxy_router(projects, upstream), prefix="/v1")

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return RedirectResponse(INSPECTOR)

    @app.get("/health", summary="Check that the gateway reaches its database")
    def health() -> dict[str, str]:
        projects.keys.database.one("schema_version")
        return {"status": "ok"}

    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    anyio.to_thread.current_default_thread_limiter().total_tokens = _THREADS
    yield


def _refuse(request: Request, error: TemboryError) -> Response:
    if isinstance(error, StoreError) and not hasattr(request.state, "caller"):
        _log.error("%s", error)  # It names the database, which is not for a caller whose key is unchecked.
        error = StoreUnavailable("The gateway can't use its database. Its log says why.")
    return error_page(request, error) if is_inspector(request) else error_response(error)


async def _handle(request: Request, error: Exception) -> Response:
    return _refuse(request, _as_ours(error))


def _as_ours(error: Exception) -> TemboryError:
    match error:
        case TemboryError():
            return error
        case RequestValidationError():
            return _invalid(list(error.errors()))
        case HTTPException(status_code=404):
            return NotFound(
                "There is no such route. The proxy's base URL ends in /v1, and offers responses, "
                "chat/completions and models. /openapi.json lists the API's routes.",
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


def _invalid(problems: list[Any]) -> TemboryError:
    """Name each wrong field, and leave out its value, which may be a secret or a user's text."""
    lines = []
    for problem in problems[:5]:
        if isinstance(cause := problem.get("ctx", {}).get("error"), LimitExceeded):
            return cause
        place = ".".join(map(str, problem["loc"][1:] or problem["loc"]))
        lines.append(f"{place}: {problem['msg'].removeprefix('Value error, ').rstrip('.')}")
    return InvalidInput(f"Invalid request: {'; '.join(lines)}.")
