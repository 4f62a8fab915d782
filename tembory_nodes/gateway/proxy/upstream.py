"""The providers behind the proxy. Of a client's, only its body, trace and what its dialect names get there."""

from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace

import httpx
from httpx_sse import EventSource

from tembory_nodes.contract.errors import NotFound, TemboryError
from tembory_nodes.contract.secrets import hide_known_secrets
from tembory_nodes.contract.values import at_path, strict_json
from tembory_nodes.gateway.proxy.dialects import ANTHROPIC, GEMINI, RESPONSES
from tembory_nodes.gateway.proxy.dialects.base import Dialect
from tembory_nodes.messages.streams.base import DONE
from tembory_nodes.messages.types import ChatModel, Item
from tembory_nodes.providers.http import JSON_HEADERS, MAX_REPLY_BYTES, Endpoint, json_object, no_cookies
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


class Refusal(Exception):
    """The provider's own error. Its status is 200 if it came inside a stream."""

    def __init__(self, status: int, content: str, headers: Mapping[str, str]) -> None:
        super().__init__(f"The provider answered {status}." if status != 200 else "The provider failed.")
        self.status, self.content, self.headers = status, content, headers

    @property
    def status_for_client(self) -> int:
        return 502 if self.status == 200 else self.status

    def to_json(self, dialect: Dialect) -> Item:
        """As it is, unless it has another shape than the client reads, as a load balancer's page has."""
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

    def __init__(self, response: httpx.Response, upstream: "Upstream") -> None:
        self._response = response
        self._upstream = upstream
        self.headers = {
            name: value for name, value in response.headers.items() if name.startswith(_PASSED_HEADERS)
        }
        self.streams = response.headers.get("content-type", "").startswith("text/event-stream")

    async def read(self) -> bytes:
        return b"".join([chunk async for chunk in self._chunks()])

    async def body(self) -> Item:
        return self._checked(await self.read())

    async def events(self) -> AsyncGenerator[Item, None]:
        # The blank line completes a last event that lacks its own.
        limited = httpx.Response(
            200, headers={"content-type": "text/event-stream"}, content=self._chunks(end=b"\n\n")
        )
        async for event in EventSource(limited).aiter_sse():
            if data := event.data.strip():
                yield DONE if data == "[DONE]" else self._checked(data.encode())

    async def _chunks(self, end: bytes = b"") -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._response.aiter_bytes():
            if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                raise self._upstream.bad_reply()
            yield chunk
        yield end

    def _checked(self, content: bytes) -> Item:
        if (body := json_object(content)) is None:
            raise self._upstream.bad_reply()
        if body.get("error") or body.get("type") in ("error", "response.failed"):
            raise self.refusal(content)
        return body

    def refusal(self, content: bytes) -> Refusal:
        # A local server's dummy key, such as "null", is no secret, and hiding it could break the JSON.
        keys = [key for key in self._upstream.endpoint.keys if len(key) >= 8]
        said = hide_known_secrets(content.decode(errors="replace"), keys)
        return Refusal(self._response.status_code, said, self.headers)


class Upstream:
    def __init__(self, preset: Preset) -> None:
        self.preset = preset
        self.endpoint = endpoint_of(preset)
        self.without_usage: set[str] = set()
        """The models whose server has refused the option that asks for a stream's usage."""
        self.client = httpx.AsyncClient(
            headers=JSON_HEADERS,
            cookies=no_cookies(),
            timeout=httpx.Timeout(
                self.endpoint.deadline_seconds, connect=self.endpoint.connect_timeout_seconds
            ),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
        )

    def agent_model(self, name: str, dialect: Dialect) -> ChatModel:
        """The model that a client calls, on the API that it calls it by."""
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
        endpoint = _geminis_own(self.endpoint) if dialect is GEMINI else self.endpoint
        path, _, query = path.partition("?")
        url = httpx.URL(endpoint.url(path))
        url = url.copy_merge_params(query) if query else url
        passed = {
            name: given[name] for name in dialect.PASSED_HEADERS if name in given and given[name].isascii()
        }
        method, content = ("GET", None) if body is None else ("POST", strict_json(body))
        try:
            response = await self._send(
                self.client.build_request(
                    method, url, content=content, headers={**endpoint.headers, **passed, **trace_headers()}
                )
            )
            try:
                answer = Answer(response, self)
                if response.is_error:
                    raise answer.refusal(await answer.read())
                if not response.is_success:
                    raise self.bad_reply()
                yield answer
            finally:
                await response.aclose()
        except (httpx.ReadTimeout, httpx.WriteTimeout) as cause:
            raise self.too_late() from cause
        except httpx.RequestError as cause:
            problem = f"could not be reached, or broke off ({type(cause).__name__}). Check that it runs."
            raise self.endpoint.error(problem, "provider_unreachable") from cause

    async def _send(self, request: httpx.Request) -> httpx.Response:
        try:
            return await self.client.send(request, stream=True)
        except (httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError):
            # The provider may have closed an idle connection just as it was taken up again.
            return await self.client.send(request, stream=True)

    def bad_reply(self) -> TemboryError:
        return self.endpoint.error(
            "sent no complete reply in the format that it was asked in. Check the upstream.", "bad_reply"
        )

    def too_late(self) -> TemboryError:
        return self.endpoint.error("did not finish before the preset's deadline.", "deadline_exceeded")


def _geminis_own(endpoint: Endpoint) -> Endpoint:
    """Its preset names the API that is compatible with OpenAI's, which lies one level below."""
    url = httpx.URL(endpoint.base_url)
    root = url.copy_with(path=url.path.rstrip("/").removesuffix("/openai"))
    headers = {"x-goog-api-key": endpoint.keys[0]} if endpoint.keys else {}
    return replace(endpoint, base_url=str(root), headers=headers)


class Upstreams:
    """By the names under which the gateway was given them. A client can name none, and no address."""

    def __init__(self, presets: Mapping[str, Preset]) -> None:
        self.named = {name: Upstream(preset) for name, preset in presets.items()}

    def choose(self, dialect: Dialect, of_key: str | None, favourite: str | None = None) -> Upstream:
        """The key's preset, or else the first that speaks the dialect as its own, or else the first that can."""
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
