"""The store behind a gateway."""

import json
import os
import time
from collections.abc import Callable
from functools import cache
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import httpx

from tembory_nodes.contract.errors import AccessDenied, InvalidInput, StoreError, StoreUnavailable
from tembory_nodes.contract.settings import Settings
from tembory_nodes.store import wire
from tembory_nodes.store.postgres import PostgresStore

Given = ParamSpec("Given")
Result = TypeVar("Result")

OPERATIONS: dict[str, wire.Operation] = {}
"""The methods that `RemoteStore` lists. A gateway offers these, and no others."""
_ANSWER_SECONDS = 300
_answered: set[str] = set()


def _sent(
    method: Callable[Concatenate[Any, Given], Result],
) -> Callable[Concatenate["RemoteStore", Given], Result]:
    """The method, with its signature, as a request to the gateway."""
    operation = OPERATIONS[method.__name__] = wire.Operation(method)

    def send(store: "RemoteStore", /, *positional: Given.args, **named: Given.kwargs) -> Result:
        return cast(Result, store._call(operation, *positional, **named))

    return send


class RemoteStore:
    """The store over HTTP. Each method is safe to repeat, so a lost answer is asked for again."""

    write = _sent(PostgresStore.write)
    turns = _sent(PostgresStore.turns)
    open_turn = _sent(PostgresStore.open_turn)
    renew_turn = _sent(PostgresStore.renew_turn)
    release_turn = _sent(PostgresStore.release_turn)
    save_draft = _sent(PostgresStore.save_draft)
    drafts = _sent(PostgresStore.drafts)
    load = _sent(PostgresStore.load)
    lease_summary = _sent(PostgresStore.lease_summary)
    save_summary = _sent(PostgresStore.save_summary)
    fail_summary = _sent(PostgresStore.fail_summary)
    change_fact = _sent(PostgresStore.change_fact)
    facts = _sent(PostgresStore.facts)
    count_unembedded = _sent(PostgresStore.count_unembedded)
    unembedded = _sent(PostgresStore.unembedded)
    add_vectors = _sent(PostgresStore.add_vectors)
    claim = _sent(PostgresStore.claim)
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
                response = _client().post(self.url + path, content=body, headers=headers, timeout=timeout)
            except httpx.RequestError as error:
                failure: Exception = self._unreachable(error)
                # An address that never answered is more likely wrong than restarting.
                refused = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
                if refused and self.url not in _answered:
                    raise failure from None
            else:
                _answered.add(self.url)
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


@cache
def _client() -> httpx.Client:
    """One per process, however many stores use it."""
    return httpx.Client(
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=32),
        mounts={"all://localhost": None, "all://127.0.0.1": None},  # Never by way of HTTP_PROXY.
    )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_client.cache_clear)  # A child must not talk on its parent's sockets.
