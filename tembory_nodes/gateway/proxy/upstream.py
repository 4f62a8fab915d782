"""The provider behind the proxy. Nothing of a client's but its request body gets there."""

from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager

import httpx
from httpx_sse import EventSource

from tembory_nodes.contract.errors import TemboryError
from tembory_nodes.contract.secrets import hide_known_secrets
from tembory_nodes.contract.values import strict_json
from tembory_nodes.messages.streams.base import DONE
from tembory_nodes.messages.types import ChatModel, Item
from tembory_nodes.providers.http import JSON_HEADERS, MAX_REPLY_BYTES, json_object, no_cookies
from tembory_nodes.providers.models import HttpModel
from tembory_nodes.providers.presets import Preset, endpoint_of

_PASSED_HEADERS = ("retry-after", "x-should-retry", "x-request-id", "x-ratelimit-")


class Refusal(Exception):
    """The provider's own error, for the client to get as it is."""

    def __init__(self, status: int, content: bytes, headers: Mapping[str, str]) -> None:
        super().__init__(f"The provider answered {status}." if status != 200 else "The provider failed.")
        self.status, self.content, self.headers = status, content, headers

    def to_json(self) -> Item:
        return json_object(self.content) or {"error": {"message": str(self), "code": "provider_rejected"}}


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
        media_type = "application/json" if self.streams else self._response.headers.get("content-type", "")
        # An error page is shown as text, since it comes from the gateway's own origin.
        headers = self.headers | {
            "content-type": "application/json" if "json" in media_type else "text/plain"
        }
        # A local server's dummy key, such as "null", is no secret, and hiding it could break the JSON.
        keys = [key for key in self._upstream.endpoint.keys if len(key) >= 8]
        said = hide_known_secrets(content.decode(errors="replace"), keys)
        return Refusal(self._response.status_code, said.encode(), headers)


class Upstream:
    def __init__(self, preset: Preset) -> None:
        self.preset = preset
        self.endpoint = endpoint_of(preset)
        self.client = httpx.AsyncClient(
            headers={**JSON_HEADERS, **self.endpoint.headers},
            cookies=no_cookies(),
            timeout=httpx.Timeout(
                self.endpoint.deadline_seconds, connect=self.endpoint.connect_timeout_seconds
            ),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
        )

    def agent_model(self, name: str, path: str) -> ChatModel:
        """The model that a client calls, on the API that it calls it by."""
        provider = {"openai-responses": "openai", "anthropic": "openai-compatible"}.get(self.preset.provider)
        provider = "openai-responses" if path == "responses" else provider or self.preset.provider
        return HttpModel(self.preset.model_copy(update={"model": name, "provider": provider}), self.endpoint)

    @asynccontextmanager
    async def call(self, path: str, body: Item | None = None) -> AsyncIterator[Answer]:
        """Raises Refusal or ModelError. Trying again after either is the client's decision."""
        method, content = ("GET", None) if body is None else ("POST", strict_json(body))
        try:
            response = await self._send(
                self.client.build_request(method, self.endpoint.url(path), content=content)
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
            "sent no complete reply in OpenAI's format. Check the upstream.", "bad_reply"
        )

    def too_late(self) -> TemboryError:
        return self.endpoint.error("did not finish before the preset's deadline.", "deadline_exceeded")
