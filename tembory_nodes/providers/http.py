"""JSON over HTTP to a provider, with timeouts, retries and errors that say what to do."""

import os
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx
import tenacity

from tembory_nodes.contract.errors import ModelError, TemboryError
from tembory_nodes.contract.secrets import hide_known_secrets
from tembory_nodes.contract.settings import MIB
from tembory_nodes.contract.values import json_or, strict_json

MAX_REPLY_BYTES = 256 * MIB
JSON_HEADERS = {"content-type": "application/json", "user-agent": "tembory-nodes"}
_BACKOFF = tenacity.wait_exponential(multiplier=0.25, max=8) + tenacity.wait_random(0, 0.25)
_SPENT = ("insufficient_quota", "credit_balance", "credit balance", "spend_limit", "billing_hard_limit")
_TOO_LONG = ("context_length_exceeded", "exceed_context_size", "prompt is too long", "maximum context length")


def no_cookies() -> CookieJar:
    """Presets and projects share a client, so it must keep none."""
    return CookieJar(DefaultCookiePolicy(allowed_domains=[]))


@cache
def _client() -> httpx.Client:
    return httpx.Client(cookies=no_cookies(), limits=httpx.Limits(max_keepalive_connections=64))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_client.cache_clear)


class _Transient(Exception):
    """A failure that is worth another try."""

    def __init__(self, error: TemboryError, wait_seconds: float | None = None) -> None:
        self.error = error
        self.wait_seconds = wait_seconds


def _wait(state: tenacity.RetryCallState) -> float:
    asked: float | None = getattr(state.outcome and state.outcome.exception(), "wait_seconds", None)
    return _BACKOFF(state) if asked is None else asked


@dataclass(frozen=True)
class Endpoint:
    """A provider's address, and the headers that authorize a request to it."""

    base_url: str
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    connect_timeout_seconds: float = 10
    deadline_seconds: float = 600
    max_retries: int = 2
    error_class: type[TemboryError] = ModelError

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
        """Retries rate limits, overloads and lost connections for as long as the deadline allows."""
        allowed = self.deadline_seconds if deadline_seconds is None else deadline_seconds
        ends = time.monotonic() + allowed
        connect = connect_timeout_seconds or self.connect_timeout_seconds
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Transient),
            wait=_wait,
            stop=tenacity.stop_after_attempt(self.max_retries + 1) | tenacity.stop_before_delay(allowed),
            reraise=True,
        )
        try:
            return retrying(self._attempt, self.url(path), strict_json(body), ends, connect)
        except _Transient as last:
            raise last.error from last.__cause__

    def _attempt(self, url: str, content: bytes, ends: float, connect: float) -> dict[str, Any]:
        try:
            response, data = self._exchange(url, content, ends, connect)
        except httpx.ConnectTimeout as cause:
            if time.monotonic() >= ends:
                raise self._late() from cause
            problem = f"accepted no connection in {connect:g} s. Check the base URL, or raise apiTimeout."
            raise self.error(problem, "connect_timeout") from cause
        except (httpx.TimeoutException, TimeoutError) as cause:
            raise self._late() from cause
        except httpx.RequestError as cause:
            problem = f"could not be reached ({cause}). Check the base URL and that the server runs."
            raise _Transient(self.error(problem, "provider_unreachable")) from cause
        answer = json_object(data)
        if not response.is_success or (answer and answer.get("error")):
            raise self._refusal(response, answer, data)
        if answer is None:
            raise self.error("answered with something other than JSON. Check the base URL.", "bad_reply")
        return answer

    def _exchange(
        self, url: str, content: bytes, ends: float, connect: float
    ) -> tuple[httpx.Response, bytes]:
        left = _seconds_until(ends)
        timeout = {"connect": min(connect, left), "read": left, "write": left, "pool": left}
        headers = {**JSON_HEADERS, **self.headers}
        request = httpx.Request(
            "POST", url, content=content, headers=headers, extensions={"timeout": timeout}
        )
        with closing(_client().send(request, stream=True)) as response:
            # httpx times each read on its own, so a server that drips bytes would never time out.
            timeout["read"] = _seconds_until(ends)
            data = bytearray()
            for chunk in response.iter_bytes():
                data += chunk
                _seconds_until(ends)
                if len(data) > MAX_REPLY_BYTES:
                    raise self.error(
                        f"sent over {MAX_REPLY_BYTES // MIB} MiB. Check the base URL.", "bad_reply"
                    )
            return response, bytes(data)

    def _refusal(self, response: httpx.Response, answer: dict[str, Any] | None, data: bytes) -> Exception:
        details = (answer or {}).get("error") or answer or data[:2000].decode(errors="replace")
        said = details.get("message") or details if isinstance(details, dict) else details
        status = response.status_code
        if response.is_success and isinstance(details, dict) and isinstance(details.get("code"), int):
            status = details["code"]  # OpenRouter reports a failure upstream inside a 200.
        code, remedy = _classify(status, str(details).lower())
        said = hide_known_secrets(str(said), self.keys)  # Before it is cut, which may halve a key.
        words = " ".join(said.split())[:500].rstrip(".") or response.reason_phrase
        error = self.error(f"answered {status}: {words}. {remedy}", code, status=status)
        advice = response.headers.get("x-should-retry")
        transient = advice == "true" or (advice != "false" and (status in (408, 409, 429) or status >= 500))
        if transient and code not in ("quota_exhausted", "context_too_long"):
            return _Transient(error, _asked_wait(response.headers))
        return error

    def _late(self) -> TemboryError:
        return self.error("did not finish before the deadline. Try again, or raise it.", "deadline_exceeded")

    def error(self, problem: str, code: str, **facts: Any) -> TemboryError:
        host = httpx.URL(self.base_url).netloc.decode()
        message = hide_known_secrets(f"The provider at {host} {problem}", self.keys)
        return self.error_class(message, code=code, **facts)


def _seconds_until(moment: float) -> float:
    if (left := moment - time.monotonic()) <= 0:
        raise TimeoutError
    return left


def json_object(data: bytes) -> dict[str, Any] | None:
    value = json_or(None, data)
    if isinstance(value, list) and value:  # Gemini wraps its errors in an array.
        value = value[0]
    return value if isinstance(value, dict) else None


def _classify(status: int, details: str) -> tuple[str, str]:
    """The error's code, and what to do about it."""
    if status == 402 or any(sign in details for sign in _SPENT):
        return "quota_exhausted", "Add credit or raise the spending limit."
    if status in (401, 403):
        return "provider_unauthorized", "Check the API key."
    if "content_filter" in details:
        return "content_filter", "The provider's content filter refused the input."
    if any(sign in details for sign in _TOO_LONG):
        return "context_too_long", "Send less text, or choose a model with a larger context."
    if status == 429:
        return "rate_limited", "Try again later, or make fewer calls at once."
    if status >= 500 or status in (408, 409):
        return "provider_unavailable", "Try again later."
    return "provider_rejected", "Check the base URL, the model and its options."


def _asked_wait(headers: httpx.Headers) -> float | None:
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
