"""The store behind a gateway."""

import json
import os
import threading
import time
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import httpx

from tembory_nodes.contract.errors import AccessDenied, InvalidInput, StoreError, StoreUnavailable
from tembory_nodes.contract.settings import Settings
from tembory_nodes.store import wire
from tembory_nodes.store.protocol import Store

Given = ParamSpec("Given")
Result = TypeVar("Result")

_ANSWER_SECONDS = 300


def _sent(
    method: Callable[Concatenate[Any, Given], Result],
) -> Callable[Concatenate["RemoteStore", Given], Result]:
    """The method of `Store`, with its signature, as a request to the gateway."""

    def send(store: "RemoteStore", /, *positional: Given.args, **named: Given.kwargs) -> Result:
        return cast(Result, store._call(wire.OPERATIONS[method.__name__], *positional, **named))

    return send


class RemoteStore:
    """A `Store` over HTTP. Each method is safe to repeat, so a lost answer is asked for again."""

    write = _sent(Store.write)
    turns = _sent(Store.turns)
    open_turn = _sent(Store.open_turn)
    renew_turn = _sent(Store.renew_turn)
    release_turn = _sent(Store.release_turn)
    save_draft = _sent(Store.save_draft)
    drafts = _sent(Store.drafts)
    load = _sent(Store.load)
    lease_summary = _sent(Store.lease_summary)
    save_summary = _sent(Store.save_summary)
    fail_summary = _sent(Store.fail_summary)
    change_fact = _sent(Store.change_fact)
    facts = _sent(Store.facts)
    count_unembedded = _sent(Store.count_unembedded)
    unembedded = _sent(Store.unembedded)
    add_vectors = _sent(Store.add_vectors)
    claim = _sent(Store.claim)
    renew_claim = _sent(Store.renew_claim)
    report = _sent(Store.report)
    decide = _sent(Store.decide)
    actions = _sent(Store.actions)
    get_record = _sent(Store.get_record)
    put_record = _sent(Store.put_record)
    delete_record = _sent(Store.delete_record)
    settings = _sent(Store.settings)
    configure = _sent(Store.configure)
    conversations = _sent(Store.conversations)
    conversation = _sent(Store.conversation)
    link = _sent(Store.link)
    export = _sent(Store.export)
    restore = _sent(Store.restore)
    erase = _sent(Store.erase)
    erase_user = _sent(Store.erase_user)

    def __init__(self, url: str, settings: Settings) -> None:
        self.url = _gateway_url(url)
        self._settings = settings

    def _call(self, operation: wire.Operation, /, *positional: Any, **named: Any) -> Any:
        arguments = operation.signature.bind(self, *positional, **named).arguments
        del arguments["self"]
        response = self._post(operation.path, wire.encode(arguments))
        if response.status_code != 200:
            error = wire.read_error(response.content) or self._unexpected(response)
            raise wire.version_mismatch("gateway") if error.code == "no_route" else error
        try:
            return operation.result.validate_python(json.loads(response.content))
        except ValueError:
            raise self._unexpected(response) from None

    def _post(self, path: str, body: bytes) -> httpx.Response:
        headers = {"authorization": f"Bearer {self._key()}", "content-type": "application/json"}
        timeout = httpx.Timeout(_ANSWER_SECONDS, connect=self._settings.connect_timeout_seconds)
        deadline, pause = None, 0.0
        while True:
            try:
                response = _shared.client().post(
                    self.url + path, content=body, headers=headers, timeout=timeout
                )
            except httpx.RequestError as error:
                failure: Exception = self._unreachable(error)
                # An address that never answered is more likely wrong than restarting.
                refused = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
                if refused and self.url not in _shared.answered:
                    raise failure from None
            else:
                _shared.answered.add(self.url)
                if response.status_code not in (429, 502, 503, 504):
                    return response
                failure = wire.read_error(response.content) or self._unreachable(response.reason_phrase)
            deadline = deadline or time.monotonic() + self._settings.reconnect_seconds
            if pause and time.monotonic() > deadline:
                raise failure
            time.sleep(pause)
            pause = min(0.5, pause * 2 + 0.02)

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


class _Connections:
    """One HTTP client per process, however many stores use it."""

    def __init__(self) -> None:
        self.answered: set[str] = set()
        self.forget()

    def forget(self) -> None:
        self._client: httpx.Client | None = None
        self._lock = threading.Lock()

    def client(self) -> httpx.Client:
        with self._lock:
            self._client = self._client or httpx.Client(
                limits=httpx.Limits(max_connections=None, max_keepalive_connections=32),
                mounts={"all://localhost": None, "all://127.0.0.1": None},  # Never by way of HTTP_PROXY.
            )
            return self._client


_shared = _Connections()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.forget)  # A child must not talk on its parent's sockets.
