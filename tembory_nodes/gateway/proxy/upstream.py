"""Calls the providers behind the proxy. They get a request's body, its trace, and the headers that its dialect names.

This uses aiohttp, because httpx's async client takes four times the CPU for each call.
"""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx
from aiohttp.http import HttpProcessingError
from aiohttp_socks import ProxyConnectionError, ProxyConnector, ProxyError
from yarl import URL

from tembory_nodes.contract.errors import NotFound, TemboryError
from tembory_nodes.contract.secrets import hide_known_secrets
from tembory_nodes.contract.values import at_path, fast_strict_json
from tembory_nodes.gateway.proxy.dialects import ANTHROPIC, GEMINI, RESPONSES
from tembory_nodes.gateway.proxy.dialects.base import Dialect
from tembory_nodes.messages.types import ChatModel, Item
from tembory_nodes.providers.http import (
    END_OF_EVENT,
    JSON_HEADERS,
    MAX_REPLY_BYTES,
    Endpoint,
    event_in,
    event_source,
    json_object,
)
from tembory_nodes.providers.models import HttpModel
from tembory_nodes.providers.presets import Preset, endpoint_of
from tembory_nodes.telemetry.spans import trace_headers

_PASSED_HEADERS = (
    "retry-after",
    "x-should-retry",
    "x-request-id",
    "x-ratelimit-",
    "request-id",
    "anthropic-ratelimit-",
)
_QUOTED_CHARS = 500
_HEADER_BYTES = 64 * 1024
_IDLE_SECONDS = 5
_STALE_SECONDS = 0.5


class Refusal(Exception):
    """The provider's own error. Its status is 200 if it came inside a stream."""

    def __init__(self, status: int, content: str, headers: Mapping[str, str]) -> None:
        super().__init__(f"The provider answered {status}." if status != 200 else "The provider failed.")
        self.status, self.content, self.headers = status, content, headers

    @property
    def status_for_client(self) -> int:
        return 502 if self.status == 200 else self.status

    def to_json(self, dialect: Dialect) -> Item:
        """Returns the error as it came, unless the client can't read its shape, as with a load balancer's page."""
        found = json_object(self.content.encode()) or {}
        if dialect.is_error(found):
            return found
        details = found.get("error") or at_path(found, "response.error") or found
        if not (isinstance(details, dict) and isinstance(details.get("message"), str)):
            said = " ".join(self.content[:_QUOTED_CHARS].split())
            details = {"message": f"{self} {said}".strip(), "code": "provider_rejected"}
        return dialect.error(self.status_for_client, details)


class Answer:
    """A successful response, whole or as a stream."""

    def __init__(self, response: aiohttp.ClientResponse, upstream: "Upstream") -> None:
        self._response = response
        self._upstream = upstream
        self.headers = {
            name.lower(): value
            for name, value in response.headers.items()
            if name.lower().startswith(_PASSED_HEADERS) and value.isascii()
        }
        self.streams = response.headers.get("content-type", "").startswith("text/event-stream")

    async def read(self) -> bytes:
        return b"".join([chunk async for chunk in self._chunks()])

    async def body(self) -> Item:
        content = await self.read()
        return self._checked(json_object(content), content)

    async def events(self) -> AsyncGenerator[Item, None]:
        async for sent in event_source(self._chunks(END_OF_EVENT)).aiter_sse():
            if data := sent.data.strip():
                yield self._checked(event_in(data), data.encode())

    async def _chunks(self, end: bytes = b"") -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._response.content.iter_any():
            if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                raise self._upstream.bad_reply()
            yield chunk
        yield end

    def _checked(self, body: Item | None, content: bytes) -> Item:
        if body is None:
            raise self._upstream.bad_reply()
        if body.get("error") or body.get("type") in ("error", "response.failed"):
            raise self.refusal(content)
        return body

    def refusal(self, content: bytes) -> Refusal:
        # A local server's dummy key, such as "null", is no secret, and hiding it could break the JSON.
        keys = [key for key in self._upstream.endpoint.keys if len(key) >= 8]
        said = hide_known_secrets(content.decode(errors="replace"), keys)
        return Refusal(self._response.status, said, self.headers)


class Upstream:
    def __init__(self, preset: Preset) -> None:
        self.preset = preset
        self.endpoint = endpoint_of(preset)
        self.without_usage: set[str] = set()
        """The models whose server has refused the option that asks for a stream's usage."""
        self._geminis = _geminis_own(self.endpoint) if preset.provider == GEMINI.PROVIDER else self.endpoint
        self._proxy = _proxy_for(httpx.URL(self.endpoint.base_url))

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """It is made on first use, because it needs the running event loop."""
        # The certificates are httpx's, so that the proxy trusts the same servers as the chat node.
        options: dict[str, Any] = {
            "limit": 0,
            "keepalive_timeout": _IDLE_SECONDS,
            "ssl": httpx.create_ssl_context(),
        }
        socks = self._proxy.startswith("socks") and self._proxy.replace("socks5h:", "socks5:")
        return aiohttp.ClientSession(
            connector=ProxyConnector.from_url(socks, rdns=True, **options)
            if socks
            else aiohttp.TCPConnector(**options),
            proxy=None if socks else self._proxy or None,
            cookie_jar=aiohttp.DummyCookieJar(),  # Projects share the session.
            timeout=aiohttp.ClientTimeout(
                self.endpoint.deadline_seconds, connect=self.endpoint.connect_timeout_seconds
            ),
            max_line_size=_HEADER_BYTES,
            max_field_size=_HEADER_BYTES,
        )

    async def close(self) -> None:
        if "_session" in vars(self):
            await self._session.close()

    def agent_model(self, name: str, dialect: Dialect) -> ChatModel:
        """Returns the model that a client calls, on the same API, so that it can write the summaries too."""
        provider = {"openai-responses": "openai", "anthropic": "openai-compatible"}.get(self.preset.provider)
        provider = (
            "openai-responses"
            if dialect is RESPONSES
            else dialect.PROVIDER or provider or self.preset.provider
        )
        return HttpModel(self.preset.model_copy(update={"model": name, "provider": provider}), self.endpoint)

    @asynccontextmanager
    async def call(
        self, dialect: Dialect, path: str, given: Mapping[str, str], body: Item | None = None
    ) -> AsyncIterator[Answer]:
        """Raises Refusal or ModelError. `given` are the client's headers."""
        endpoint = self._geminis if dialect is GEMINI else self.endpoint
        path, _, query = path.partition("?")
        passed = {
            name: given[name] for name in dialect.PASSED_HEADERS if name in given and given[name].isascii()
        }
        headers = {**JSON_HEADERS, **endpoint.headers, **passed, **trace_headers()}
        try:
            async with await self._send(_url(endpoint.url(path), query), headers, body) as response:
                answer = Answer(response, self)
                if response.status >= 400:
                    raise answer.refusal(await answer.read())
                if not 200 <= response.status < 300:
                    raise self.bad_reply()
                yield answer
        except (aiohttp.ClientError, HttpProcessingError, ProxyConnectionError, ProxyError) as cause:
            problem = f"could not be reached, or broke off ({type(cause).__name__}). Check that it runs."
            raise self.endpoint.error(problem, "provider_unreachable") from cause
        except TimeoutError as cause:
            raise self.too_late() from cause

    async def _send(self, url: URL, headers: dict[str, str], body: Item | None) -> aiohttp.ClientResponse:
        method, data = ("GET", None) if body is None else ("POST", fast_strict_json(body))
        send = partial(self._session.request, method, url, data=data, headers=headers, allow_redirects=False)
        began = time.monotonic()
        try:
            return await send()
        except aiohttp.ClientConnectorError:
            raise
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError):
            # The provider may have closed an idle connection just as it was taken up again. If it hangs up later,
            # it has begun to work, and would bill a second try too.
            if time.monotonic() - began > _STALE_SECONDS:
                raise
            return await send()

    def bad_reply(self) -> TemboryError:
        return self.endpoint.error(
            "sent no complete reply in the format that it was asked in. Check the upstream.", "bad_reply"
        )

    def too_late(self) -> TemboryError:
        return self.endpoint.error("did not finish before the preset's deadline.", "deadline_exceeded")


@lru_cache
def _url(address: str, query: str) -> URL:
    """httpx spells the address, so that it is the same as in the chat node's calls."""
    url = httpx.URL(address)
    return URL(str(url.copy_merge_params(query) if query else url), encoded=True)


def _proxy_for(url: httpx.URL) -> str:
    """Returns the proxy that the environment names for this address, or an empty text."""
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.host) or proxy_bypass(url.netloc.decode()):
        return ""
    return proxy if "://" in proxy else f"http://{proxy}"


def _geminis_own(endpoint: Endpoint) -> Endpoint:
    """A Gemini preset names Google's OpenAI-compatible API. Gemini's own API is at that address without `/openai`."""
    url = httpx.URL(endpoint.base_url)
    root = url.copy_with(path=url.path.rstrip("/").removesuffix("/openai"))
    headers = {"x-goog-api-key": endpoint.keys[0]} if endpoint.keys else {}
    return replace(endpoint, base_url=str(root), headers=headers)


class Upstreams:
    """The gateway's upstreams, by their presets' names. Nothing in a request can name one, or another address."""

    def __init__(self, presets: Mapping[str, Preset]) -> None:
        self.named = {name: Upstream(preset) for name, preset in presets.items()}

    def choose(self, dialect: Dialect, of_key: str | None, favourite: str | None = None) -> Upstream:
        """Returns the key's preset. Otherwise it is the first that speaks the dialect, if possible as its own API."""
        if of_key and of_key not in self.named:
            raise _none(f"This key is for the preset {of_key!r}. Start the gateway with --preset {of_key}.")
        offered = [self.named[of_key]] if of_key else self.named.values()
        if able := [one for one in offered if dialect.PROVIDER in (None, one.preset.provider)]:
            others = ANTHROPIC.PROVIDER, GEMINI.PROVIDER
            return min(
                able, key=lambda one: (one.preset.provider != favourite, one.preset.provider in others)
            )
        if of_key:
            raise _none(
                f"This key is for the preset {of_key!r}, which does not speak this API. Use another key."
            )
        if dialect.PROVIDER:
            raise _none(f"This gateway has no model that speaks this API. Add --preset {dialect.PROVIDER}.")
        raise _none("This gateway has no model behind it. Start it with --upstream URL or --preset NAME.")


def _none(message: str) -> NotFound:
    return NotFound(message, code="no_upstream")
