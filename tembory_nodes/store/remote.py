"""The store across HTTP. The client and the gateway both derive the protocol from the store's method signatures."""

import dataclasses
import inspect
import json
import math
import os
from collections.abc import Callable
from concurrent.futures import wait
from datetime import datetime
from functools import cache, cached_property, lru_cache, partial
from typing import Any, Concatenate, ParamSpec, TypeVar, cast, get_type_hints

import httpx
from pydantic import ConfigDict, TypeAdapter, create_model

from tembory_nodes.background.bridge import start
from tembory_nodes.background.cache import shared_cache
from tembory_nodes.background.deadline import NEVER, Deadline, for_call, tries
from tembory_nodes.contract import errors
from tembory_nodes.contract.base import Model
from tembory_nodes.contract.errors import (
    AccessDenied,
    InvalidInput,
    StoreError,
    StoreUnavailable,
    TemboryError,
)
from tembory_nodes.contract.settings import Settings
from tembory_nodes.contract.turns import Turn
from tembory_nodes.store.held import HELD_HEADER, Held, window_in
from tembory_nodes.store.postgres import PostgresStore
from tembory_nodes.telemetry.spans import trace_headers

PREFIX = "/api/store"
VERSION = 2
"""Raise this with each released change to the protocol. Both ends must have the same version."""
_ERRORS = {
    name: kind for name, kind in inspect.getmembers(errors, inspect.isclass) if issubclass(kind, TemboryError)
}

Given = ParamSpec("Given")
Result = TypeVar("Result")

OPERATIONS: dict[str, "Operation"] = {}
"""The methods that `RemoteStore` lists. A gateway offers these, and no others."""
TIMEOUT_HEADER = "x-tembory-timeout"
"""Holds the seconds that a client will wait, and the name of the setting that they come from."""
_HEADERS = {"content-type": "application/json", "user-agent": "tembory-nodes", "accept-encoding": "gzip"}
_IDLE_CLIENTS = 32
_answered: set[str] = set()


class Arguments(Model):
    """A request's body."""

    model_config = ConfigDict(defer_build=False)  # FastAPI warns of a model that is built on first use.


class Operation:
    """One method of the store. Its arguments travel as a JSON object, and its result as any JSON value."""

    def __init__(self, method: Any) -> None:
        self.name: str = method.__name__
        self.description: str = method.__doc__
        self.path = f"{PREFIX}/{VERSION}/{self.name}"
        self.is_long_work = hasattr(method, "is_long_work")
        self.may_bring_window = self.name in ("load", "open_turn")
        self.signature = inspect.signature(method)
        self.hints = get_type_hints(method, include_extras=True)

    @cached_property
    def arguments(self) -> type[Model]:
        _self, *parameters = self.signature.parameters.values()
        fields: dict[str, Any] = {
            each.name: (self.hints[each.name], ... if each.default is each.empty else each.default)
            for each in parameters
        }
        return create_model(f"Store{self.name.title().replace('_', '')}", __base__=Arguments, **fields)

    @cached_property
    def result(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.hints["return"])


def as_fields(value: Any) -> Any:
    """The JSON form of one of our own types, one level deep."""
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, Turn):
        return value.to_json()
    if isinstance(value, Model) or dataclasses.is_dataclass(value):
        return vars(value)
    raise TypeError(f"a {type(value).__name__} is not a JSON value")


# The check for circles is slow, and a value with one ends in a RecursionError anyway.
_to_text = json.JSONEncoder(
    ensure_ascii=False, check_circular=False, separators=(",", ":"), default=as_fields
).encode


def encode(value: Any) -> bytes:
    """JSON that `json.loads` reads back exactly. Lone surrogates are not escaped, because two escapes would fuse."""
    try:
        return _to_text(value).encode(errors="surrogatepass")
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"A value can't be written as JSON: {error}. Pass it as text.") from None


def version_mismatch(older: str) -> StoreError:
    return StoreError(
        f"This client and its gateway are different versions of tembory-nodes. Upgrade the {older}.",
        code="version_mismatch",
        upgrade=older,
    )


def error_body(error: TemboryError) -> dict[str, Any]:
    """The body has the shape that OpenAI's clients read, so that the proxy can use it too."""
    kind = next(kind.__name__ for kind in type(error).__mro__ if kind in _ERRORS.values())
    return {"error": {"message": str(error), "type": kind, "code": error.code, "facts": error.facts}}


def read_error(content: bytes) -> TemboryError | None:
    """Returns None if something other than a gateway wrote the content."""
    try:
        error = json.loads(content)["error"]
        return _ERRORS[error["type"]](error["message"], code=error["code"], **error["facts"])
    except (ValueError, LookupError, TypeError):
        return None


def _sent(
    method: Callable[Concatenate[Any, Given], Result],
) -> Callable[Concatenate["RemoteStore", Given], Result]:
    """Turns a method of the store into a request to the gateway, with the same signature."""
    operation = OPERATIONS[method.__name__] = Operation(method)

    def send(store: "RemoteStore", /, *positional: Given.args, **named: Given.kwargs) -> Result:
        arguments = operation.signature.bind(store, *positional, **named).arguments
        del arguments["self"]
        return cast(Result, store._call(operation, arguments))

    return send


class RemoteStore:
    """The store over HTTP. Each method is safe to repeat, so a lost answer is asked for again."""

    write = _sent(PostgresStore.write)
    turns = _sent(PostgresStore.turns)
    revision_under = _sent(PostgresStore.revision_under)
    open_turn = _sent(PostgresStore.open_turn)
    renew_turn = _sent(PostgresStore.renew_turn)
    lapse_turn = _sent(PostgresStore.lapse_turn)
    release_turn = _sent(PostgresStore.release_turn)
    save_draft = _sent(PostgresStore.save_draft)
    count_tokens = _sent(PostgresStore.count_tokens)
    figures = _sent(PostgresStore.figures)
    drafts = _sent(PostgresStore.drafts)
    inbox = _sent(PostgresStore.inbox)
    latest_turns = _sent(PostgresStore.latest_turns)
    pause = _sent(PostgresStore.pause)
    resume = _sent(PostgresStore.resume)
    rewind = _sent(PostgresStore.rewind)
    load = _sent(PostgresStore.load)
    search = _sent(PostgresStore.search)
    search_project = _sent(PostgresStore.search_project)
    lease_summary = _sent(PostgresStore.lease_summary)
    save_summary = _sent(PostgresStore.save_summary)
    fail_summary = _sent(PostgresStore.fail_summary)
    change_fact = _sent(PostgresStore.change_fact)
    facts = _sent(PostgresStore.facts)
    count_unembedded = _sent(PostgresStore.count_unembedded)
    unembedded = _sent(PostgresStore.unembedded)
    add_vectors = _sent(PostgresStore.add_vectors)
    claim = _sent(PostgresStore.claim)
    approved_calls = _sent(PostgresStore.approved_calls)
    claim_approved = _sent(PostgresStore.claim_approved)
    mark_recorded = _sent(PostgresStore.mark_recorded)
    undelivered = _sent(PostgresStore.undelivered)
    renew_claim = _sent(PostgresStore.renew_claim)
    report = _sent(PostgresStore.report)
    decide = _sent(PostgresStore.decide)
    actions = _sent(PostgresStore.actions)
    get_record = _sent(PostgresStore.get_record)
    put_record = _sent(PostgresStore.put_record)
    settings = _sent(PostgresStore.settings)
    configure = _sent(PostgresStore.configure)
    conversations = _sent(PostgresStore.conversations)
    conversation = _sent(PostgresStore.conversation)
    link = _sent(PostgresStore.link)
    export = _sent(PostgresStore.export)
    restore = _sent(PostgresStore.restore)
    erase = _sent(PostgresStore.erase)
    erase_user = _sent(PostgresStore.erase_user)

    def __init__(self, url: str, settings: Settings) -> None:
        self.url = _gateway_url(url)
        self._settings = settings

    def _call(self, operation: Operation, arguments: dict[str, Any]) -> Any:
        cache = shared_cache(self._settings.max_cache_bytes)
        place = (Held, self.url, self._key(), arguments.get("conversation"))
        held: Held | None = cache.get(place) if operation.may_bring_window else None
        response = self._post(operation, encode(arguments), {HELD_HEADER: held.header} if held else {})
        if response.status_code != 200:
            error = read_error(response.content) or self._unexpected(response)
            raise version_mismatch("gateway") if error.code == "no_route" else error
        try:
            answer = json.loads(response.content)
            if held:
                held.restore(answer)
            result = operation.result.validate_python(answer)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise self._unexpected(response) from None
        if window := window_in(result):
            cache.put(place, held := Held.of(window), held.size_bytes)
        return result

    def _post(self, operation: Operation, body: bytes, headers: dict[str, str]) -> httpx.Response:
        headers = {"authorization": f"Bearer {self._key()}", **_HEADERS, **headers, **trace_headers()}
        post = partial(_request, "POST", self.url + operation.path, body)
        deadline = NEVER if operation.is_long_work else for_call()
        for _ in tries(self._settings.reconnect_seconds, deadline):
            answer = min(deadline, self._answer_deadline(len(body)))
            try:
                if operation.is_long_work:
                    response = self._while_alive(partial(post, headers=headers, timeout=self._timeout(None)))
                else:
                    # The gateway stops a little sooner, so that it can say what it was waiting for.
                    told = {TIMEOUT_HEADER: f"{max(answer.left - 0.5, answer.left * 0.8):.3f} {answer.name}"}
                    response = post(headers=headers | told, timeout=self._timeout(answer))
            except (httpx.ReadTimeout, httpx.WriteTimeout):
                raise self._silent(answer) from None
            except httpx.RequestError as error:
                failure: TemboryError = self._unreachable(error) if answer.left else self._silent(answer)
                # An address that never answered is more likely wrong than restarting.
                refused = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
                if refused and self.url not in _answered:
                    break
            else:
                _answered.add(self.url)
                if response.status_code not in (429, 502, 503, 504):
                    return response
                failure = read_error(response.content) or self._unreachable(response.reason_phrase)
                if "limit" in failure.facts:
                    break  # The gateway has already waited as long as the call may.
        raise failure

    def _answer_deadline(self, size: int = 0) -> Deadline:
        return Deadline.after(self._settings.call_seconds_for(size), "statement_timeout_seconds")

    def _timeout(self, answer: Deadline | None) -> httpx.Timeout:
        seconds = max(answer.left, 0.001) if answer else None
        return httpx.Timeout(
            seconds, connect=min(self._settings.connect_timeout_seconds, seconds or math.inf)
        )

    def _while_alive(self, post: Callable[[], httpx.Response]) -> httpx.Response:
        """Waits for long work as long as the gateway answers other requests. The gateway watches its database."""
        posting = start(post, outlive_exit=False)
        while not wait([posting], self._settings.statement_timeout_seconds).done:
            _request(
                "GET", f"{self.url}/", None, _HEADERS, httpx.Timeout(self._settings.connect_timeout_seconds)
            )
        return posting.result()

    def _silent(self, missed: Deadline) -> StoreUnavailable:
        return StoreUnavailable(
            f"The gateway at {self.url} gave no answer within {missed}. "
            "Check that it and its database are running, and not overloaded.",
            limit=missed.name,
        )

    def _key(self) -> str:
        key = self._settings.api_key.get_secret_value().strip() if self._settings.api_key else ""
        if not (key and key.isascii() and key.isprintable()):
            raise AccessDenied(
                f"The gateway at {self.url} needs a project key. Make one with `tembory keys create`, "
                "and set TEMBORY_API_KEY or pass api_key.",
                code="invalid_key",
            )
        return key

    def _unreachable(self, cause: object) -> StoreUnavailable:
        return StoreUnavailable(
            f"Cannot reach the gateway at {self.url}: {str(cause).rstrip('.') or type(cause).__name__}. "
            "Check that `tembory serve` is running, and check TEMBORY_URL."
        )

    def _unexpected(self, response: httpx.Response) -> StoreError:
        return StoreError(
            f"The answer of {self.url} (HTTP {response.status_code}) is not one that a gateway of this "
            "version gives. Check the URL, and whatever stands in front of the gateway.",
            code="not_a_gateway",
            status=response.status_code,
        )


def _gateway_url(url: str) -> str:
    try:
        parts = httpx.URL(url.strip())
    except (httpx.InvalidURL, UnicodeError):
        parts = httpx.URL()
    if not parts.host or parts.userinfo or parts.query or parts.fragment:
        raise InvalidInput(
            "A gateway's URL must look like https://HOST:PORT. Its key goes in TEMBORY_API_KEY or api_key.",
            code="invalid_url",
        )
    return str(parts).rstrip("/").removesuffix("/v1").removesuffix("/api")  # People paste either base URL.


_tls = cache(httpx.create_ssl_context)
_parsed = lru_cache(httpx.URL)
_idle_clients: list[httpx.Client] = []


def _request(
    method: str, url: str, body: bytes | None, headers: dict[str, str], timeout: httpx.Timeout
) -> httpx.Response:
    """Each client serves one thread at a time, because in a shared one a thread can close another's socket."""
    try:
        client = _idle_clients.pop()
    except IndexError:
        direct = {"all://localhost": None, "all://127.0.0.1": None}  # These never go through HTTP_PROXY.
        client = httpx.Client(verify=_tls(), mounts=direct)
    try:
        extensions = {"timeout": timeout.as_dict()}
        return client.send(
            httpx.Request(method, _parsed(url), content=body, headers=headers, extensions=extensions)
        )
    finally:
        if len(_idle_clients) < _IDLE_CLIENTS:
            _idle_clients.append(client)
        else:
            client.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_clients.clear)  # A child must not talk on its parent's sockets.
