"""Signing in, and proof that a form came from one of our own pages."""

import hashlib
import hmac
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Form, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from tembory_nodes.contract.errors import AccessDenied, TemboryError
from tembory_nodes.gateway.answers import headers_of, status_of
from tembory_nodes.gateway.gate import INSPECTOR, SESSION_COOKIE
from tembory_nodes.gateway.inspector.rendering import CONTENT_POLICY, templates
from tembory_nodes.store.postgres.keys import Keys

PRIVATE = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
_PAGE_HEADERS = PRIVATE | {
    "content-security-policy": f"{CONTENT_POLICY}; frame-ancestors 'none'",
    "referrer-policy": "same-origin",
}
_SESSION_SECONDS = 12 * 3600

router = APIRouter()


def page(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    caller = getattr(request.state, "caller", None)
    html = templates.get_template(template).render(caller=caller, token=_form_token(request), **values)
    return HTMLResponse(html, status, _PAGE_HEADERS)


def error_page(request: Request, error: TemboryError) -> Response:
    if error.code == "invalid_key":
        asked = f"{request.scope['path']}?{request.scope['query_string'].decode('latin-1')}".rstrip("?")
        response = page(request, "sign_in.html", 401, back=asked if request.method == "GET" else "")
    else:
        response = page(request, "error.html", status_of(error), message=str(error))
    response.headers.update(headers_of(error))
    return response


def go_back(path: str) -> RedirectResponse:
    """Only ever to a page of the inspector."""
    return RedirectResponse(path if path.startswith((f"{INSPECTOR}/", f"{INSPECTOR}?")) else INSPECTOR, 303)


def _form_token(request: Request) -> str:
    session = request.cookies.get(SESSION_COOKIE, "")
    return session and hmac.new(session.encode(), b"form", hashlib.sha256).hexdigest()


def _foreign_form() -> AccessDenied:
    return AccessDenied(
        "This form did not come from the inspector, or from an earlier sign-in. Nothing was changed. "
        "Open the inspector and try again.",
        code="foreign_form",
    )


async def _same_origin(request: Request) -> None:
    if request.headers.get("sec-fetch-site", "same-origin") not in ("same-origin", "none"):
        raise _foreign_form()


async def _own_form(request: Request, token: Annotated[str, Form()] = "") -> None:
    # SameSite is not enough: to a browser, every port of localhost is the same site.
    await _same_origin(request)
    if not token or not hmac.compare_digest(token.encode(), _form_token(request).encode()):
        raise _foreign_form()


OWN_FORM = Depends(_own_form)


@router.get("/sign-in")
async def sign_in_form(request: Request) -> Response:
    return page(request, "sign_in.html", back="")


@router.post("/sign-in", dependencies=[Depends(_same_origin)])
def sign_in(
    request: Request, key: Annotated[str, Form()] = "", back: Annotated[str, Form()] = ""
) -> Response:
    keys: Keys = request.app.state.projects.keys
    if (found := keys.find(key.strip())) is None:
        return page(request, "sign_in.html", 401, back=back, wrong=True)
    response = go_back(back)
    response.set_cookie(
        SESSION_COOKIE,
        keys.open_session(found, _SESSION_SECONDS),
        max_age=_SESSION_SECONDS,
        path=INSPECTOR,
        httponly=True,
        samesite="lax",
        secure="https" in (request.url.scheme, request.headers.get("x-forwarded-proto")),
    )
    return response


@router.post("/sign-out", dependencies=[OWN_FORM])
def sign_out(request: Request) -> Response:
    request.app.state.projects.keys.close_session(request.cookies[SESSION_COOKIE])
    response = go_back(f"{INSPECTOR}/sign-in")
    response.delete_cookie(SESSION_COOKIE, path=INSPECTOR)
    return response
