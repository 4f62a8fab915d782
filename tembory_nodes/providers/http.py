"""JSON over HTTP to a provider, with timeouts, retries and errors that say what to do."""

import logging
import os
import time
from codecs import BOM_UTF8
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cache, lru_cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from itertools import chain, dropwhile
from typing import TYPE_CHECKING, Any, TypeVar

import httpx
import tenacity

from tembory_nodes.contract.errors import ModelError, TemboryError
from tembory_nodes.contract.secrets import hide_known_secrets, hide_secrets
from tembory_nodes.contract.settings import MIB
from tembory_nodes.contract.values import fast_strict_json, json_or
from tembory_nodes.messages.streams.base import DONE
from tembory_nodes.messages.types import Item
from tembory_nodes.providers.failures import Failure, error_in
from tembory_nodes.telemetry.content import keep_out

if TYPE_CHECKING:
    from httpx_sse import EventSource

Result = TypeVar("Result")

MAX_REPLY_BYTES = 256 * MIB
JSON_HEADERS = {"content-type": "application/json", "user-agent": "tembory-nodes"}
END_OF_EVENT = b"\n\n"
_parsed = lru_cache(httpx.URL)
_BACKOFF = tenacity.wait_exponential(multiplier=0.25, max=8) + tenacity.wait_random(0, 0.25)


def no_cookies() -> CookieJar:
    """Presets and projects share a client, so it must keep no cookies."""
    return CookieJar(DefaultCookiePolicy(allowed_domains=[]))


@cache
def _client() -> httpx.Client:
    return httpx.Client(cookies=no_cookies(), limits=httpx.Limits(max_keepalive_connections=64))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_client.cache_clear)


class Setback(Exception):
    """A try that failed. `Endpoint.retrying` tries again if that may help, and else raises the error."""

    def __init__(self, error: TemboryError, failure: Failure | None = None) -> None:
        self.error = error
        self.failure = failure
        """The provider's refusal, or None if the connection or the reply broke off."""
        self.is_transient = failure is None or failure.is_transient
        self.wait_seconds = failure and failure.wait_seconds


_IF_TRANSIENT = tenacity.retry_if_exception(lambda error: isinstance(error, Setback) and error.is_transient)


def _wait(state: tenacity.RetryCallState) -> float:
    asked: float | None = getattr(state.outcome and state.outcome.exception(), "wait_seconds", None)
    return _BACKOFF(state) if asked is None else asked


def hide_queries(record: logging.LogRecord) -> bool:
    """httpx logs each request's address, and a preset's address may hold the provider's key."""
    if isinstance(record.args, tuple):
        record.args = tuple(hide_secrets(one) if isinstance(one, httpx.URL) else one for one in record.args)
    return True


@dataclass(frozen=True)
class Endpoint:
    """A provider's address, and the headers that authorize a request to it."""

    base_url: str
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    connect_timeout_seconds: float = 10
    deadline_seconds: float = 600
    max_retries: int = 2
    error_class: type[TemboryError] = ModelError

    def __post_init__(self) -> None:
        keep_out(self.keys)
        if "?" in self.base_url:
            logging.getLogger("httpx").addFilter(hide_queries)

    @property
    def keys(self) -> list[str]:
        """Some servers echo the key that they refuse, so these are hidden in what a server says."""
        keys = (value for name, value in self.headers.items() if name != "anthropic-version")
        return [key.removeprefix("Bearer ") for key in keys]

    def url(self, path: str) -> str:
        """The base URL's query, such as Azure's `api-version`, stays at the end."""
        base, mark, query = self.base_url.partition("?")
        return f"{base.rstrip('/')}/{path.lstrip('/')}{mark}{query}"

    def post(
        self,
        path: str,
        body: Mapping[str, Any],
        *,
        deadline_seconds: float | None = None,
        connect_timeout_seconds: float | None = None,
    ) -> dict[str, Any]:
        def attempt(ends: float) -> Item:
            with self.exchange(path, body, ends, connect_timeout_seconds) as answer:
                return answer.body()

        return self.retrying(attempt, deadline_seconds)

    def retrying(self, attempt: Callable[[float], Result], deadline_seconds: float | None = None) -> Result:
        """Retries rate limits, overloads and lost connections. `attempt` is told when the time is up."""
        allowed = self.deadline_seconds if deadline_seconds is None else deadline_seconds
        retrying = tenacity.Retrying(
            retry=_IF_TRANSIENT,
            wait=_wait,
            stop=tenacity.stop_after_attempt(self.max_retries + 1) | tenacity.stop_before_delay(allowed),
            reraise=True,
        )
        try:
            return retrying(attempt, time.monotonic() + allowed)
        except Setback as last:
            raise last.error from last.__cause__

    @contextmanager
    def exchange(
        self, path: str, body: Mapping[str, Any], ends: float, connect_timeout_seconds: float | None
    ) -> Iterator["Answer"]:
        """Makes one try, within `retrying`. Leaving the block hangs up on a reply that is still coming."""
        connect = connect_timeout_seconds or self.connect_timeout_seconds
        response = None
        try:
            left = _seconds_until(ends)
            timeout = {"connect": min(connect, left), "read": left, "write": left, "pool": left}
            headers = {**JSON_HEADERS, **self.headers}
            request = httpx.Request(
                "POST",
                _parsed(self.url(path)),
                content=fast_strict_json(body),
                headers=headers,
                extensions={"timeout": timeout},
            )
            with closing(_client().send(request, stream=True)) as response:
                timeout["read"] = _seconds_until(ends)
                yield Answer(self, response, ends)
        except httpx.ConnectTimeout as cause:
            if time.monotonic() >= ends:
                raise self._late() from cause
            problem = f"accepted no connection in {connect:g} s. Check the base URL, or raise apiTimeout."
            raise self.error(problem, "connect_timeout") from cause
        except (httpx.TimeoutException, TimeoutError) as cause:
            raise self._late() from cause
        except httpx.RequestError as cause:
            problem = f"could not be reached ({cause}). Check the base URL and that the server runs."
            if response is not None:
                problem = f"broke off its reply ({cause}). Try again."
            raise Setback(self.error(problem, "provider_unreachable")) from cause

    def _late(self) -> TemboryError:
        return self.error("did not finish before the deadline. Try again, or raise it.", "deadline_exceeded")

    def error(self, problem: str, code: str, **facts: Any) -> TemboryError:
        host = httpx.URL(self.base_url).netloc.decode()
        message = hide_known_secrets(f"The provider at {host} {problem}", self.keys)
        return self.error_class(message, code=code, **facts)


class Answer:
    """A response whose body is still to be read, whole or as events."""

    def __init__(self, endpoint: Endpoint, response: httpx.Response, ends: float) -> None:
        self._endpoint = endpoint
        self._response = response
        chunks = dropwhile(bytes.isspace, self._limited(ends))
        first = next(chunks, b"").removeprefix(BOM_UTF8)
        self._chunks = chain([first], chunks)
        # Some servers ignore `stream`, and some mislabel what they send.
        self.streams = response.is_success and not first.lstrip().startswith((b"{", b"[", b"<"))

    def body(self) -> Item:
        data = b"".join(self._chunks)
        body = json_object(data)
        if not self._response.is_success:
            raise self._setback((body and error_in(body)) or body or data[:2000].decode(errors="replace"))
        if body is None:
            problem = "answered with something other than JSON. Check the base URL."
            raise self._endpoint.error(problem, "bad_reply")
        return self._checked(body)

    def events(self) -> Iterator[Item]:
        """Stops at the first event that is not JSON, such as the last one of a stream that was cut."""
        for sent in event_source(chain(self._chunks, [END_OF_EVENT])).iter_sse():
            if data := sent.data.strip():
                if (event := event_in(data)) is None:
                    return
                yield self._checked(event)

    def _limited(self, ends: float) -> Iterator[bytes]:
        size = 0
        for chunk in self._response.iter_bytes():
            _seconds_until(ends)  # httpx times each read on its own, so a drip of bytes would never time out.
            if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                problem = f"sent over {MAX_REPLY_BYTES // MIB} MiB. Check the base URL."
                raise self._endpoint.error(problem, "bad_reply")
            yield chunk

    def _checked(self, body: Item) -> Item:
        if details := error_in(body):
            raise self._setback(details)
        return body

    def _setback(self, details: Any) -> Setback:
        failure = Failure(self._response.status_code, self._response.headers, details)
        status, (code, remedy) = failure.status, failure.diagnosis
        said = hide_known_secrets(failure.said, self._endpoint.keys)  # The cut below could halve a key.
        words = " ".join(said.split())[:500].rstrip(".") or self._response.reason_phrase
        return Setback(
            self._endpoint.error(f"answered {status}: {words}. {remedy}", code, status=status), failure
        )


def _seconds_until(moment: float) -> float:
    if (left := moment - time.monotonic()) <= 0:
        raise TimeoutError
    return left


def event_source(chunks: Iterable[bytes] | AsyncIterable[bytes]) -> "EventSource":
    """Reads server-sent events. End the chunks with `END_OF_EVENT`, since the last event may lack its own."""
    from httpx_sse import EventSource

    return EventSource(httpx.Response(200, headers={"content-type": "text/event-stream"}, content=chunks))


def event_in(data: str) -> Item | None:
    return DONE if data == "[DONE]" else json_object(data.encode())


def json_object(data: bytes) -> dict[str, Any] | None:
    value = json_or(None, data)
    if isinstance(value, list) and value:  # Gemini wraps its errors in an array.
        value = value[0]
    return value if isinstance(value, dict) else None
