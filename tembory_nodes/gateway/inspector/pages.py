"""What every page and form shares: its headers, the check of a form's origin, and the banner after a change."""

import hashlib
import hmac
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any, cast
from urllib.parse import quote, unquote
from zoneinfo import ZoneInfo

from fastapi import Depends, Form, Request
from fastapi.responses import HTMLResponse, RedirectResponse

from tembory_nodes.contract.errors import AccessDenied
from tembory_nodes.contract.values import Name, check_name
from tembory_nodes.gateway.gate import INSPECTOR, SESSION_COOKIE, AnyCaller
from tembory_nodes.gateway.inspector.rendering import CONTENT_POLICY, Clock, templates
from tembory_nodes.store.postgres import PostgresStore
from tembory_nodes.store.postgres.desk import Desk
from tembory_nodes.store.search.passages import storable
from tembory_nodes.store.types import ProjectSettings

PRIVATE = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
_PAGE_HEADERS = PRIVATE | {
    "content-security-policy": f"{CONTENT_POLICY}; frame-ancestors 'none'",
    "referrer-policy": "same-origin",
}
# The cookie holds only a key of `_BANNERS` and perhaps an action's id, so it can't put words of its own on a
# page. The page that shows the banner deletes the cookie.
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


def page(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    """Render a page without asking the database, so that it can also report that the database is down."""
    caller = getattr(request.state, "caller", None)
    html = templates.get_template(template).render(
        values,
        caller=caller,
        role=caller and caller.key.role,
        token=_form_token(request),
        here=address_of(request),
    )
    return HTMLResponse(html, status, _PAGE_HEADERS)


def address_of(request: Request) -> str:
    return f"{request.scope['path']}?{request.scope['query_string'].decode('latin-1')}".rstrip("?")


class _Visit:
    """One request for a page, with the caller's project."""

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

    def show_with_error(self, **values: Any) -> None:
        """Add values to the error page of the exception that is about to be raised."""
        self._request.state.shown_with_error = values | {"clock": self.clock}

    def page(self, template: str, /, **values: Any) -> HTMLResponse:
        name, _, action = self._request.cookies.get(_BANNER_COOKIE, "").partition(":")
        banner = _BANNERS.get(name)
        decided = self.store.actions(action=storable(unquote(action))) if banner and action else []
        shared = {
            "banner": banner,
            "just_decided": decided,
            "clock": self.clock,
            "counts": self.desk.counts(),
        }
        response = page(self._request, template, **shared, **values)
        if banner:
            response.delete_cookie(_BANNER_COOKIE, path=INSPECTOR)
        return response


Visit = Annotated[_Visit, Depends()]


def asked_id(id: Name | None = None, quoted_id: str = "") -> str | None:
    """The conversation of a link or a search form. A form quotes an id that the browser would change."""
    return check_name(unquote(quoted_id), "conversation id") if quoted_id else id


def own_page(path: str) -> str:
    """The path if it is one of the inspector's, and else the overview."""
    return path if path.startswith((f"{INSPECTOR}/", f"{INSPECTOR}?")) else INSPECTOR


def go_to(path: str, banner: str | None = None, action: str = "") -> RedirectResponse:
    response = RedirectResponse(own_page(path), 303)
    if banner:
        value = f"{banner}:{quote(action, safe='')}"
        response.set_cookie(_BANNER_COOKIE, value, max_age=60, path=INSPECTOR, httponly=True)
    return response


def _form_token(request: Request) -> str:
    session = request.cookies.get(SESSION_COOKIE, "")
    return session and hmac.new(session.encode(), b"form", hashlib.sha256).hexdigest()


def is_same_origin(request: Request) -> bool:
    return request.headers.get("sec-fetch-site", "same-origin") in ("same-origin", "none")


def is_own_form(request: Request, token: str) -> bool:
    # SameSite is not enough: to a browser, every port of localhost is the same site.
    is_signed = bool(token) and hmac.compare_digest(token.encode(), _form_token(request).encode())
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
