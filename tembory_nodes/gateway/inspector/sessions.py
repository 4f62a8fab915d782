"""Signing in and out."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from tembory_nodes.gateway.gate import INSPECTOR, SESSION_COOKIE
from tembory_nodes.gateway.inspector.pages import OWN_FORM, foreign_form, go_to, is_same_origin, page
from tembory_nodes.store.postgres.keys import Keys

_SESSION_SECONDS = 12 * 3600
_NAME_CHARS = 60

router = APIRouter()


@router.get("/sign-in")
async def sign_in_form(request: Request) -> Response:
    return page(request, "sign_in.html", back="")


@router.post("/sign-in")
def sign_in(
    request: Request,
    key: Annotated[str, Form()] = "",
    back: Annotated[str, Form()] = "",
    name: Annotated[str, Form()] = "",
) -> Response:
    if not is_same_origin(request):
        raise foreign_form()
    keys: Keys = request.app.state.projects.keys
    name = " ".join(name.replace("\0", "").split())[:_NAME_CHARS]
    # A key pasted into the wrong field must not become a name that customers see.
    name = "" if "tmb_" in name else name
    if (found := keys.find(key.strip())) is None:
        return page(request, "sign_in.html", 401, back=back, name=name, wrong=True)
    response = go_to(back)
    response.set_cookie(
        SESSION_COOKIE,
        keys.open_session(found, _SESSION_SECONDS, name),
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
    response = go_to(f"{INSPECTOR}/sign-in")
    response.delete_cookie(SESSION_COOKIE, path=INSPECTOR)
    return response
