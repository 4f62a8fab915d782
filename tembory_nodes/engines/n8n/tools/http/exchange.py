"""Sends a request and follows its redirects, within one timeout and a bounded size. Nothing is retried.

Until the first byte goes out, an error is ToolFailed. After that it is NoReply, as the server may have acted.
"""

import asyncio
import logging
import ssl
import zlib
from collections.abc import Collection, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import httpx

from tembory_nodes.background.bridge import run_to_end
from tembory_nodes.background.deadline import Deadline
from tembory_nodes.contract.errors import InvalidInput, ToolFailed
from tembory_nodes.contract.secrets import is_secret_header
from tembory_nodes.contract.settings import MIB
from tembory_nodes.engines.n8n.tools.hosts import check_host, origin_of
from tembory_nodes.engines.n8n.tools.http.credentials import basic
from tembory_nodes.engines.n8n.tools.http.request import Request
from tembory_nodes.guard.failures import NoReply
from tembory_nodes.providers.http import hide_queries, no_cookies

MAX_RESPONSE_BYTES = 16 * MIB
MAX_REDIRECTS = 21
TIMEOUT_SECONDS = 300

_HARMLESS_HEADERS = ("accept", "accept-encoding", "accept-language", "content-type", "user-agent")


@dataclass(frozen=True, repr=False)
class SendOptions:
    deadline: Deadline
    host_lists: Sequence[Collection[str] | None]
    """Lists of allowed hosts. Every list must allow the request and each of its redirects."""
    max_redirects: int = MAX_REDIRECTS
    """With 0, a redirect is returned as the response."""
    shares_credentials: bool = False
    """Whether credentials follow a redirect to another origin."""
    verifies_certificates: bool = True
    proxy: str | None = None

    def check(self, url: str | httpx.URL) -> None:
        for hosts in self.host_lists:
            check_host(url, hosts)


@dataclass(frozen=True, repr=False)
class HttpAnswer:
    status: int
    reason: str
    headers: httpx.Headers
    content: bytes
    charset: str | None
    follows: str
    """What preceded this response in the same tool call, such as "a redirect", or "" if nothing did."""

    @property
    def text(self) -> str:
        with suppress(LookupError, UnicodeError):
            if self.charset and self.charset != "utf-8":
                return self.content.decode(self.charset, "replace")
        return self.content.decode("utf-8-sig", "replace")

    @property
    def content_type(self) -> str:
        return str(self.headers.get("content-type", "")).lower()


def send(request: Request, sending: SendOptions) -> HttpAnswer:
    logging.getLogger("httpx").addFilter(hide_queries)
    return run_to_end(_Exchange(request, sending).run())


@cache
def _tls(verify: bool) -> ssl.SSLContext:
    return httpx.create_ssl_context(verify=verify)


class _Exchange:
    def __init__(self, request: Request, sending: SendOptions) -> None:
        self.request, self.sending = request, sending
        self.has_sent = False

    async def run(self) -> HttpAnswer:
        try:
            if self.sending.proxy:
                check_host(self.sending.proxy, self.sending.host_lists[0])
            client = httpx.AsyncClient(
                verify=_tls(self.sending.verifies_certificates),
                proxy=self.sending.proxy,
                cookies=no_cookies(),
                timeout=None,
            )
            async with client, asyncio.timeout(self.sending.deadline.left):
                return await self._follow(client)
        except TimeoutError:
            problem = f"The request timed out after {self.sending.deadline}."
        except InvalidInput as error:
            problem = str(error)
        except (httpx.ConnectError, httpx.ProxyError) as error:
            problem = f"No connection could be made ({error}). The server may be down, or its address wrong."
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, KeyError, NotImplementedError) as error:
            # The error's message is left out, because it may quote a header.
            problem = f"The exchange with the server broke off ({type(error).__name__})."
        raise NoReply(problem) if self.has_sent else ToolFailed(f"{problem} Nothing was sent.")

    async def _follow(self, client: httpx.AsyncClient) -> HttpAnswer:
        hop = self.request.encoded()
        if hop.url.userinfo and "authorization" not in self.request.secret_headers:
            hop.headers["authorization"] = basic(hop.url.username, hop.url.password)
        if "host" in self.request.headers:
            self.sending.check(f"{hop.url.scheme}://{hop.headers['host']}")
        digest = self.request.digest
        for count in range(self.sending.max_redirects + 1):
            self.sending.check(hop.url)
            async with aclosing(await self._send(client, hop, digest)) as response:
                if not (response.has_redirect_location and self.sending.max_redirects):
                    content = await _content(response)
                    status, reason = response.status_code, response.reason_phrase
                    follows = "a redirect" if count else ""
                    return HttpAnswer(
                        status, reason, response.headers, content, response.charset_encoding, follows
                    )
            target = hop.url.join(response.headers["location"])
            is_trusted = self.sending.shares_credentials or _is_same_site(hop.url, target)
            hop = self._redirected(hop, response.status_code, target, is_trusted)
            digest = digest if is_trusted else None
        raise InvalidInput(f"The server redirected more than {self.sending.max_redirects} times.")

    async def _send(
        self, client: httpx.AsyncClient, hop: httpx.Request, digest: tuple[str, str] | None
    ) -> httpx.Response:
        """Send one request. A digest challenge is answered here, because httpx would read its body without a
        limit.
        """
        hop.extensions["trace"] = self._trace
        response = await client.send(hop, stream=True, auth=httpx.Auth())
        if digest and response.status_code == 401:
            flow = httpx.DigestAuth(*digest).auth_flow(hop)
            next(flow)
            with suppress(StopIteration):
                answered = flow.send(response)
                await response.aclose()
                return await client.send(answered, stream=True, auth=httpx.Auth())
        return response

    async def _trace(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith("send_request_headers.started") and details["request"].method != b"CONNECT":
            self.has_sent = True

    def _redirected(self, hop: httpx.Request, status: int, url: httpx.URL, is_trusted: bool) -> httpx.Request:
        becomes_get = (status == 303 and hop.method != "HEAD") or (status < 303 and hop.method == "POST")
        if self.request.has_secret_body and hop.content and not becomes_get and not is_trusted:
            raise InvalidInput("The server redirected to another host, which must not get the credential.")

        def is_kept(name: str, value: str) -> bool:
            if name in ("host", "content-length") or (becomes_get and name.startswith("content-")):
                return False
            is_secret = name in self.request.secret_headers or is_secret_header(name, value)
            return is_trusted or name in _HARMLESS_HEADERS or not is_secret

        headers = [
            (name, value)
            for name, value in hop.headers.raw
            if is_kept(name.decode().lower(), value.decode("latin-1"))
        ]
        content = None if becomes_get else hop.content or None
        return httpx.Request("GET" if becomes_get else hop.method, url, headers=headers, content=content)


def _is_same_site(before: httpx.URL, after: httpx.URL) -> bool:
    old, new = origin_of(before), origin_of(after)
    return old == new or (old, new) == (("http", old[1], 80), ("https", old[1], 443))


async def _content(response: httpx.Response) -> bytes:
    """The response's body. If an error response's body can't be read, it counts as empty, so the status is
    kept.
    """
    try:
        content = bytearray()
        async for chunk in response.aiter_raw():
            content += chunk
            _check_size(content, response)
        return _unpacked(bytes(content), response)
    except (InvalidInput, httpx.HTTPError):
        if response.is_error:
            return b""
        raise


def _unpacked(content: bytes, response: httpx.Response) -> bytes:
    encoding = response.headers.get("content-encoding", "").strip().lower()
    if not content or encoding not in ("gzip", "x-gzip", "deflate", "br", "zstd", "compress"):
        return content
    for window in (zlib.MAX_WBITS | 32, -zlib.MAX_WBITS):  # Try a gzip or zlib header, and then none.
        with suppress(zlib.error):
            unpacker = zlib.decompressobj(window)
            unpacked = unpacker.decompress(content, MAX_RESPONSE_BYTES + 1)
            _check_size(unpacked, response)
            if unpacker.eof:
                return unpacked
    raise InvalidInput(f"The server answered HTTP {response.status_code}, but its body can't be unpacked.")


def _check_size(content: bytes | bytearray, response: httpx.Response) -> None:
    if len(content) > MAX_RESPONSE_BYTES:
        raise InvalidInput(
            f"The server answered HTTP {response.status_code} with over {MAX_RESPONSE_BYTES // MIB} MiB, "
            "which is too much to read. Ask for less."
        )
