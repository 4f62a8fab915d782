"""What every page and form shares: its headers, the check of a form's origin, and the banner after a change."""

import hashlib
import hmac
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any, Generic, NamedTuple, TypeVar, cast
from zoneinfo import ZoneInfo

from fastapi import Depends, Form, Request
from fastapi.responses import HTMLResponse, RedirectResponse

from tembory_nodes.contract.errors import AccessDenied
from tembory_nodes.gateway.gate import INSPECTOR, SESSION_COOKIE, AnyCaller
from tembory_nodes.gateway.inspector.rendering import CONTENT_POLICY, Clock, templates
from tembory_nodes.store.postgres import PostgresStore
from tembory_nodes.store.postgres.desk import Desk
from tembory_nodes.store.types import ProjectSettings

PRIVATE = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
_PAGE_HEADERS = PRIVATE | {
    "content-security-policy": f"{CONTENT_POLICY}; frame-ancestors 'none'",
    "referrer-policy": "same-origin",
}
# It names one of these, and so can't put words of its own on a page. The page that shows it deletes it.
_BANNER_COOKIE = "tembory_banner"
_BANNERS = {
    "approved": "Approved. It has not run yet: a worker or the agent runs it next.",
    "denied": "Denied. The agent is told so, with your reason if you gave one.",
    "succeeded": "Settled as done. The agent won't do it again.",
    "failed": "Settled as not done. The agent may try again.",
    "saved": "Saved. The agent knows it from the next message on.",
    "forgotten": "Forgotten, with its earlier values.",
    "paused": "You have taken over. The agent stays quiet.",
    "resumed": "Given back. The agent answers from the customer's next message on.",
    "replied": "Your reply is stored. The agent stays quiet.",
    "replied_beside": "Your reply is stored. The agent goes on answering.",
    "rewound": "Set aside. The agent no longer sees those turns.",
    "erased": "Erased for good.",
}

Item = TypeVar("Item")


class Paged(NamedTuple, Generic[Item]):
    items: Sequence[Item]
    has_more: bool


def paged(found: Sequence[Item], size: int) -> Paged[Item]:
    """Ask for one more than a page holds, to learn whether another follows."""
    return Paged(found[:size], len(found) > size)


def page(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    """It asks the database nothing, so it can also say that the database is down."""
    caller = getattr(request.state, "caller", None)
    html = templates.get_template(template).render(
        values,
        caller=caller,
        role=caller and caller.key.role,
        token=form_token(request),
        here=address_of(request),
    )
    return HTMLResponse(html, status, _PAGE_HEADERS)


def address_of(request: Request) -> str:
    return f"{request.scope['path']}?{request.scope['query_string'].decode('latin-1')}".rstrip("?")


class _Visit:
    """One look at a project."""

    def __init__(self, request: Request, caller: AnyCaller) -> None:
        self._request = request
        self.caller = caller
        self.store = cast(PostgresStore, caller.tembory.store)  # A gateway never stands in front of another.
        self.desk = Desk(self.store.database, self.store.project, self.store.limits)

    @cached_property
    def settings(self) -> ProjectSettings:
        return self.store.settings()

    @cached_property
    def clock(self) -> Clock:
        return Clock(datetime.now(ZoneInfo(self.settings.timezone)))

    def page(self, template: str, /, **values: Any) -> HTMLResponse:
        banner = _BANNERS.get(self._request.cookies.get(_BANNER_COOKIE, ""))
        response = page(
            self._request, template, banner=banner, clock=self.clock, counts=self.desk.counts(), **values
        )
        if banner:
            response.delete_cookie(_BANNER_COOKIE, path=INSPECTOR)
        return response


Visit = Annotated[_Visit, Depends()]


def own_page(path: str) -> str:
    """The path if it is one of the inspector's, and else the overview."""
    return path if path.startswith((f"{INSPECTOR}/", f"{INSPECTOR}?")) else INSPECTOR


def go_to(path: str, banner: str | None = None) -> RedirectResponse:
    response = RedirectResponse(own_page(path), 303)
    if banner:
        response.set_cookie(_BANNER_COOKIE, banner, max_age=60, path=INSPECTOR, httponly=True)
    return response


def form_token(request: Request) -> str:
    session = request.cookies.get(SESSION_COOKIE, "")
    return session and hmac.new(session.encode(), b"form", hashlib.sha256).hexdigest()


def is_same_origin(request: Request) -> bool:
    return request.headers.get("sec-fetch-site", "same-origin") in ("same-origin", "none")


def is_own_form(request: Request, token: str) -> bool:
    # SameSite is not enough: to a browser, every port of localhost is the same site.
    is_signed = bool(token) and hmac.compare_digest(token.encode(), form_token(request).encode())
    return is_signed and is_same_origin(request)


def foreign_form() -> AccessDenied:
    return AccessDenied(
        "This form did not come from the inspector, or it is from an earlier sign-in. Nothing was changed. "
        "Open the page again, and try once more.",
        code="foreign_form",
    )


async def _own_form(request: Request, token: Annotated[str, Form()] = "") -> None:
    if not is_own_form(request, token):
        raise foreign_form()


OWN_FORM = Depends(_own_form)
