"""Finds out who is calling, and checks the request's key, role, rate and size before any work is done."""

import re
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, TypeVar
from urllib.parse import urlencode

import anyio.to_thread
from cachetools import TTLCache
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
from tembory_nodes.store.postgres.keys import TRUSTED_SECONDS, ApiKey, Keys, is_key, name_in
from tembory_nodes.store.remote import OPERATIONS, TIMEOUT_HEADER
from tembory_nodes.store.types import ConversationInfo, FactKind

INSPECTOR = "/inspector"
SESSION_COOKIE = "tembory_session"
# A path that is not listed here needs a key, so a new route can't be left open by mistake.
OPEN_PATHS = frozenset({"/", "/health", "/openapi.json", f"{INSPECTOR}/sign-in"})
# A read-only key may use only these routes, so a new route is closed to it.
# The context is not among them, because a read may consolidate.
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
# Reports and proxied requests bring the results of tools that have already run. Refusing those would lose the
# outcome, so they get more room, and are cut when they are stored.
_REPORTS = ("/api/reports", OPERATIONS["report"].path)
_RESULTS_BYTES = 32 * MIB
_TOOL_RESULT = re.compile(rb'"tool_call_id"|_call_output"|"tool_result"|"function(?:R|_r)esponse"')
_KEY_HEADERS = ("x-api-key", "x-goog-api-key", "api-key")
_THREADS_FOR_ANYONE = 64
_MOST_TRUSTED_KEYS = 10_000
_TIMEOUT = re.compile(r"(?P<seconds>[0-9]{1,9}\.[0-9]+) (?P<name>[A-Za-z_]{1,40})")

Result = TypeVar("Result")


class Projects:
    """Keeps a client for each project. They share one pool of connections."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.keys = Keys(settings)
        self._clients: dict[str, Tembory] = {}
        self._unchecked = anyio.CapacityLimiter(_THREADS_FOR_ANYONE)

    async def for_anyone(self, work: Callable[[], Result], seconds: float, name: str) -> Result:
        """Runs work for a caller whose key is unchecked. Such work has few threads, and `seconds` include the wait."""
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
        """The name that a customer may see."""
        return self.given_name or self.key.label or "Support"

    @property
    def signature(self) -> str:
        """The name for the ledger. Anyone can give any name, so this names the key too."""
        if self.given_name in ("", self.key.label):
            return self.key.signature
        return f"{self.given_name}, with {self.key.signature}"

    @property
    def is_operator(self) -> bool:
        return self.key.role == "operator"

    def find(self, conversation: str) -> ConversationInfo:
        """Another project's conversation gets the same error as one that does not exist."""
        if info := self.tembory.store.conversation(conversation):
            return info
        raise NotFound("This project has no conversation of that id. Check the id, and whose key this is.")

    def facts(self, conversation: str, user: str | None, kind: FactKind) -> Facts:
        chat = self.tembory.conversation(conversation, user=user)
        return chat.pending if kind == "pending" else chat.facts


async def any_caller(request: Request) -> Caller:
    caller: Caller = request.state.caller  # The gate has put it there.
    return caller


async def operator(request: Request) -> Caller:
    caller = await any_caller(request)
    if not caller.is_operator:
        raise AccessDenied(
            "This needs an operator key, and an agent key was used. "
            "Make one with `tembory keys create --operator`, and keep it from the agent.",
            code="operator_key_required",
        )
    return caller


AnyCaller = Annotated[Caller, Depends(any_caller)]
Operator = Annotated[Caller, Depends(operator)]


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
        self._trusted: TTLCache[str, tuple[ApiKey, float]] = TTLCache(_MOST_TRUSTED_KEYS, TRUSTED_SECONDS)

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
        keys, session = self._projects.keys, _session_of(request)
        key = await (
            self._look_up(keys.find_session, session) if session else self._key_of(request.state.secret)
        )
        if key is None:
            raise AccessDenied(
                "The project key is missing, unknown or revoked. Make one with `tembory keys create`, "
                "and send it as 'Authorization: Bearer KEY', or give it to a model's client as its API key.",
                code="invalid_key",
            )
        request.state.caller = caller = Caller(key, self._projects.client(key.project), name_in(session))
        # Waiting turns keep asking, so they get a rate of their own. Otherwise they would starve the running turn.
        is_waiting = request.scope["path"] == OPERATIONS["open_turn"].path
        self._rate.spend(f"{key.id} waiting" if is_waiting else key.id)
        if key.role == "reader" and (request.method, request.scope["path"]) not in FOR_READERS:
            raise AccessDenied(
                "This key is read-only, and this route is not one of those that only look. "
                "Make another key with `tembory keys create`.",
                code="read_only_key",
            )
        return caller

    async def _key_of(self, secret: str) -> ApiKey | None:
        """A key that was found is trusted for a moment. `Keys.revoke` waits that moment out."""
        now = time.monotonic()
        key, asked_at = self._trusted.get(secret, (None, now))
        is_trusted = key is not None and now - asked_at < TRUSTED_SECONDS
        if not is_trusted and (key := await self._look_up(self._projects.keys.find, secret)):
            self._trusted[secret] = (key, now)
        return key

    async def _look_up(self, find: Callable[[str], ApiKey | None], secret: str) -> ApiKey | None:
        seconds = self._projects.settings.call_seconds_for()
        return await self._projects.for_anyone(partial(find, secret), seconds, "statement_timeout_seconds")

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
    """Returns the API key. For the proxy it may be in any of the places where the providers' clients put a key."""
    given, is_for_proxy = [_bearer_of(request) or ""], is_proxied(request.scope["path"])
    if is_for_proxy and not is_key(given[0]):
        given += [request.headers.get(name, "") for name in _KEY_HEADERS]
    if request.scope["query_string"]:
        query = QueryParams(request.scope["query_string"])
        given += query.getlist("key") if is_for_proxy else []
        # The server writes its access log from this scope, so a key in the query is blanked.
        # That is done on every path, because a client with a wrong base URL may send its key anywhere.
        if any(is_for_proxy or is_key(value.strip()) for value in query.getlist("key")):
            blanked = [(name, "" if name == "key" else value) for name, value in query.multi_items()]
            request.scope["query_string"] = urlencode(blanked).encode()
    return next(filter(is_key, map(str.strip, given)), "")


def _session_of(request: Request) -> str:
    """A browser sends cookies by itself, so they count only in the inspector, which checks where a form came from."""
    counts = is_inspector(request) and _bearer_of(request) is None
    return request.cookies.get(SESSION_COOKIE, "") if counts else ""


async def _keep_form(request: Request) -> None:
    """Reads a form before the request can be refused, so that the error page can give back what was typed."""
    is_whole = "transfer-encoding" not in request.headers
    if (
        is_inspector(request)
        and is_whole
        and 0 < int(request.headers.get("content-length", 0)) <= _FORM_BYTES
    ):
        request.state.form = await request.body()


def _clients_deadline(request: Request) -> AbstractContextManager[None]:
    """Adopts the client's deadline, so that nothing is claimed or written after it has stopped waiting."""
    told = _TIMEOUT.fullmatch(request.headers.get(TIMEOUT_HEADER, ""))
    return within(float(told["seconds"]), told["name"]) if told else nullcontext()


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
