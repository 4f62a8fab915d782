"""The provider behind the proxy. Nothing of a client's but its request body gets there."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx

from tembory_nodes.contract.errors import TemboryError
from tembory_nodes.gateway.proxy.dialects.base import Object, encode
from tembory_nodes.messages.types import ChatModel
from tembory_nodes.providers.http import MAX_REPLY_BYTES
from tembory_nodes.providers.models import HttpModel
from tembory_nodes.providers.presets import Preset, endpoint_of

_PASSED_HEADERS = ("retry-after", "x-should-retry", "x-request-id", "x-ratelimit-")


class Refusal(Exception):
    """The provider's own error, for the client to get as it is."""

    def __init__(self, status: int, content: bytes, headers: Mapping[str, str]) -> None:
        super().__init__(f"The provider answered {status}." if status != 200 else "The provider failed.")
        self.status, self.content, self.headers = status, content, headers

    def to_json(self) -> Object:
        return _object(self.content) or {"error": {"message": str(self), "code": "provider_rejected"}}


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

    async def body(self) -> Object:
        return self._checked(await self.read())

    async def events(self) -> AsyncGenerator[Object, None]:
        data: list[bytes] = []
        async for line in self._lines():
            if line.startswith(b"data:"):
                data.append(line[5:].strip())
            elif not line and data:
                content, data = b"\n".join(data), []
                if content and content != b"[DONE]":
                    yield self._checked(content)

    async def _lines(self) -> AsyncIterator[bytes]:
        # httpx's own iterator also breaks lines at U+2028, which a model may write.
        start = bytearray()
        async for chunk in self._chunks():
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                yield bytes(start + end).removesuffix(b"\r")
                start.clear()
            start += rest
        yield bytes(start)
        yield b""

    async def _chunks(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._response.aiter_bytes():
            if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                raise self._upstream.bad_reply()
            yield chunk

    def _checked(self, content: bytes) -> Object:
        if (body := _object(content)) is None:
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
        return Refusal(self._response.status_code, self._upstream.without_secrets(content), headers)


class Upstream:
    def __init__(self, preset: Preset) -> None:
        self.preset = preset
        self.endpoint = endpoint_of(preset)
        self._client = httpx.AsyncClient(
            headers={
                "content-type": "application/json",
                "user-agent": "tembory-nodes",
                **self.endpoint.headers,
            },
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),  # Every project shares the client.
            timeout=httpx.Timeout(
                self.endpoint.deadline_seconds, connect=self.endpoint.connect_timeout_seconds
            ),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
        )

    async def close(self) -> None:
        await self._client.aclose()

    def agent_model(self, name: str, path: str) -> ChatModel:
        """The model that a client calls, on the API that it calls it by."""
        provider = {"openai-responses": "openai", "anthropic": "openai-compatible"}.get(self.preset.provider)
        provider = "openai-responses" if path == "responses" else provider or self.preset.provider
        return HttpModel(self.preset.model_copy(update={"model": name, "provider": provider}), self.endpoint)

    @asynccontextmanager
    async def call(self, path: str, body: Object | None = None) -> AsyncIterator[Answer]:
        """Raises Refusal or ModelError. Trying again after either is the client's decision."""
        method, content = ("GET", None) if body is None else ("POST", encode(body))
        try:
            response = await self._send(
                self._client.build_request(method, self.endpoint.url(path), content=content)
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
            return await self._client.send(request, stream=True)
        except (httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError):
            # The provider may have closed an idle connection just as it was taken up again.
            return await self._client.send(request, stream=True)

    def bad_reply(self) -> TemboryError:
        return self.endpoint.error(
            "sent no complete reply in OpenAI's format. Check the upstream.", "bad_reply"
        )

    def too_late(self) -> TemboryError:
        return self.endpoint.error("did not finish before the preset's deadline.", "deadline_exceeded")

    def without_secrets(self, content: bytes) -> bytes:
        """Some servers echo the key that they refuse."""
        for name in self.endpoint.headers.keys() & {"authorization", "api-key", "x-api-key"}:
            if len(secret := self.endpoint.headers[name].removeprefix("Bearer ")) >= 8:
                content = content.replace(secret.encode(), b"[secret]")
        return content


def _object(content: bytes) -> Object | None:
    try:
        value: Any = json.loads(content)
    except (ValueError, RecursionError):
        return None
    if isinstance(value, list) and value:  # Gemini wraps its errors in an array.
        value = value[0]
    return value if isinstance(value, dict) else None
