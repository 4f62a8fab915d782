"""Who is calling, and what their request passes before any work is done: its key, role, rate and size."""

import re
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, TypeVar
from urllib.parse import urlencode

import anyio.to_thread
from fastapi import Depends, Request, Response
from starlette.datastructures import QueryParams
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tembory_nodes.background.deadline import for_call, within
from tembory_nodes.client import Tembory
from tembory_nodes.contract.errors import (
    AccessDenied,
    LimitExceeded,
    NotFound,
    StoreUnavailable,
    TemboryError,
)
from tembory_nodes.contract.settings import MIB, Settings
from tembory_nodes.gateway.rate import RateLimit
from tembory_nodes.memory.facts import Facts
from tembory_nodes.store.postgres.keys import ApiKey, Keys, is_key, name_in
from tembory_nodes.store.remote import OPERATIONS, TIMEOUT_HEADER
from tembory_nodes.store.types import ConversationInfo, FactKind

INSPECTOR = "/inspector"
SESSION_COOKIE = "tembory_session"
# A path that is not listed here needs a key, so a new route can't be left open by mistake.
OPEN_PATHS = frozenset({"/", "/health", "/openapi.json", f"{INSPECTOR}/sign-in"})
# All that a read-only key may ask for, so a new route is closed to it. A context is not here: a read may consolidate.
_READERS_PAGES = ("", "/", "/conversations", "/conversation", "/turn", "/actions")
_READERS_LISTS = ("turns", "facts", "conversations", "actions")
_READERS_OPERATIONS = (*_READERS_LISTS, "conversation", "inbox", "search_project", "settings", "export")
FOR_READERS = frozenset({
    *(("GET", f"{INSPECTOR}{page}") for page in _READERS_PAGES),
    ("POST", f"{INSPECTOR}/sign-out"),
    *(("GET", f"/api/{name}") for name in (*_READERS_LISTS, "search")),
    *(("POST", OPERATIONS[name].path) for name in _READERS_OPERATIONS),
})  # fmt: skip

_ENVELOPE_BYTES = 16 * 1024
_FORM_BYTES = 128 * 1024
# A report or a proxied request brings the result of a tool that has run. That is let in, and cut when stored.
_REPORTS = ("/api/reports", OPERATIONS["report"].path)
_RESULTS_BYTES = 32 * MIB
_TOOL_RESULT = re.compile(rb'"tool_call_id"|_call_output"|"tool_result"|"function(?:R|_r)esponse"')
_KEY_HEADERS = ("x-api-key", "x-goog-api-key", "api-key")
_THREADS_FOR_ANYONE = 64
_TIMEOUT = re.compile(r"(?P<seconds>[0-9]{1,9}\.[0-9]+) (?P<name>[A-Za-z_]{1,40})")

Result = TypeVar("Result")


class Projects:
    """A client per project, all on one pool of connections."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.keys = Keys(settings)
        self._clients: dict[str, Tembory] = {}
        self._unchecked = anyio.CapacityLimiter(_THREADS_FOR_ANYONE)

    async def for_anyone(self, work: Callable[[], Result], seconds: float, name: str) -> Result:
        """Work for a caller whose key is unchecked. It has few threads, and the wait for one counts as its time."""
        with within(seconds, name), anyio.move_on_after(for_call().left):
            return await anyio.to_thread.run_sync(work, limiter=self._unchecked)
        raise StoreUnavailable(f"The database kept a request waiting for {seconds:g} s ({name}).", limit=name)

    def client(self, project: str) -> Tembory:
        if project not in self._clients:
            options: dict[str, Any] = dict(self.settings, url=self.settings.plain_url(), project=project)
            if own := self.settings.projects.get(project):
                options["policies"] = self.settings.policies | own.policies
            self._clients.setdefault(project, Tembory(**options))
        return self._clients[project]


@dataclass(frozen=True)
class Caller:
    key: ApiKey
    tembory: Tembory
    given_name: str = ""
    """What a person called themselves when they signed in to the inspector."""

    @property
    def name(self) -> str:
        """Fit for a customer to see."""
        return self.given_name or self.key.label or "Support"

    @property
    def signature(self) -> str:
        """For the ledger. Anyone can give any name, so it names the key too."""
        if self.given_name in ("", self.key.label):
            return self.key.signature
        return f"{self.given_name}, with {self.key.signature}"

    @property
    def is_operator(self) -> bool:
        return self.key.role == "operator"

    def find(self, conversation: str) -> ConversationInfo:
        """Another project's conversation is as absent as one that never was."""
        if info := self.tembory.store.conversation(conversation):
            return info
        raise NotFound("This project has no conversation of that id. Check the id, and whose key this is.")

    def facts(self, conversation: str, user: str | None, kind: FactKind) -> Facts:
        chat = self.tembory.conversation(conversation, user=user)
        return chat.pending if kind == "pending" else chat.facts


async def _any_caller(request: Request) -> Caller:
    caller: Caller = request.state.caller  # The gate has put it there.
    return caller


async def _operator(request: Request) -> Caller:
    caller = await _any_caller(request)
    if not caller.is_operator:
        raise AccessDenied(
            "This needs an operator key, and an agent key was used. "
            "Make one with `tembory keys create --operator`, and keep it from the agent.",
            code="operator_key_required",
        )
    return caller


AnyCaller = Annotated[Caller, Depends(_any_caller)]
Operator = Annotated[Caller, Depends(_operator)]


def is_inspector(request: Request) -> bool:
    return f"{request.scope['path']}/".startswith(f"{INSPECTOR}/")


def is_proxied(path: str) -> bool:
    return path.startswith(("/v1/", "/v1beta/", "/openai/"))


class Gate:
    """Middleware that refuses a request, or passes it on with `request.state.caller` set."""

    def __init__(
        self,
        app: ASGIApp,
        projects: Projects,
        rate: RateLimit,
        refuse: Callable[[Request, Exception], Awaitable[Response]],
    ) -> None:
        self._app = app
        self._projects = projects
        self._refuse = refuse
        self._rate = rate

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request = Request(scope, receive)
        request.state.secret = _take_secret(request)
        with suppress(ClientDisconnect), _clients_deadline(request):
            try:
                await _keep_form(request)
                caller = None if scope["path"] in OPEN_PATHS else await self._admit(request)
                body = await self._read(request, caller)
            except TemboryError as error:
                refusal = await self._refuse(request, error)
                await refusal(scope, receive, send)
            else:
                await self._app(scope, _replaying(body, receive), send)

    async def _admit(self, request: Request) -> Caller:
        seconds = self._projects.settings.call_seconds_for()
        key = await self._projects.for_anyone(
            partial(self._find_key, request), seconds, "statement_timeout_seconds"
        )
        if key is None:
            raise AccessDenied(
                "The project key is missing, unknown or revoked. Make one with `tembory keys create`, "
                "and send it as 'Authorization: Bearer KEY', or give it to a model's client as its API key.",
                code="invalid_key",
            )
        name = name_in(_session_of(request))
        request.state.caller = caller = Caller(key, self._projects.client(key.project), name)
        # Turns that wait keep asking. They must not use up the rate of the turn that they wait for.
        is_waiting = request.scope["path"] == OPERATIONS["open_turn"].path
        self._rate.spend(f"{key.id} waiting" if is_waiting else key.id)
        if key.role == "reader" and (request.method, request.scope["path"]) not in FOR_READERS:
            raise AccessDenied(
                "This key is read-only, and this route is not one of those that only look. "
                "Make another key with `tembory keys create`.",
                code="read_only_key",
            )
        return caller

    def _find_key(self, request: Request) -> ApiKey | None:
        if session := _session_of(request):
            return self._projects.keys.find_session(session)
        return self._projects.keys.find(request.state.secret)

    async def _read(self, request: Request, caller: Caller | None) -> bytes:
        importing = caller and caller.is_operator and request.scope["path"] == OPERATIONS["restore"].path
        setting = "max_recording_bytes" if importing else "max_turn_bytes"
        limit = getattr(self._projects.settings, setting) if caller else 0
        path, usual = request.scope["path"], limit + _ENVELOPE_BYTES
        most = usual + (_RESULTS_BYTES if path in _REPORTS or is_proxied(path) else 0)
        body = bytearray()
        if int(request.headers.get("content-length", 0)) <= most:
            async for chunk in request.stream():
                body += chunk
                if len(body) > most:
                    break
            else:
                if len(body) <= usual or path in _REPORTS or _TOOL_RESULT.search(body):
                    return bytes(body)
        raise LimitExceeded(
            f"The request is larger than {limit:,} bytes ({setting}). Keep large data elsewhere and "
            "store a reference to it, or raise the limit on the gateway."
            if caller
            else "This page takes no request of that size.",
            limit=setting,
        )


def _bearer_of(request: Request) -> str | None:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else None


def _take_secret(request: Request) -> str:
    """The proxy also looks where the providers' clients put a key. Some fill two of those places."""
    given = [_bearer_of(request) or ""]
    query, is_for_proxy = QueryParams(request.scope["query_string"]), is_proxied(request.scope["path"])
    if is_for_proxy:
        given += [*(request.headers.get(name, "") for name in _KEY_HEADERS), *query.getlist("key")]
    # The server writes its access log from this very scope. A wrong base URL sends a key to any path.
    if any(is_for_proxy or is_key(value.strip()) for value in query.getlist("key")):
        blanked = [(name, "" if name == "key" else value) for name, value in query.multi_items()]
        request.scope["query_string"] = urlencode(blanked).encode()
    return next(filter(is_key, map(str.strip, given)), "")


def _session_of(request: Request) -> str:
    """A browser sends cookies unasked, so they count only where forms are checked for their origin."""
    counts = is_inspector(request) and _bearer_of(request) is None
    return request.cookies.get(SESSION_COOKIE, "") if counts else ""


async def _keep_form(request: Request) -> None:
    """Before anything can refuse it, so that the page of an error can give back what was typed."""
    is_whole = "transfer-encoding" not in request.headers
    if (
        is_inspector(request)
        and is_whole
        and 0 < int(request.headers.get("content-length", 0)) <= _FORM_BYTES
    ):
        request.state.form = await request.body()


def _clients_deadline(request: Request) -> AbstractContextManager[None]:
    """Nothing is claimed or written for a client that has stopped waiting."""
    told = _TIMEOUT.fullmatch(request.headers.get(TIMEOUT_HEADER, ""))
    return within(float(told["seconds"]), told["name"]) if told else nullcontext()


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
