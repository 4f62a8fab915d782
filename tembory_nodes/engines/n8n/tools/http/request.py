"""A request as a node describes it, and its encoding into the same bytes that n8n would send."""

import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import quote

import httpx

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import sendable, strict_json, with_leaves
from tembory_nodes.engines.n8n.tools.hosts import origin_of
from tembory_nodes.n8n.expressions import UNDEFINED
from tembory_nodes.n8n.expressions.wording import as_javascript_text
from tembory_nodes.n8n.scope import defined
from tembory_nodes.n8n.shapes import Object, object_at

READING = ("GET", "HEAD", "OPTIONS")
_FORM = "application/x-www-form-urlencoded"

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
# Only the HTTP client may set these. A wrong length would let a body pass for a second request.
_FRAMING = ("content-length", "transfer-encoding", "connection", "upgrade", "expect", "accept-encoding")
_KEPT_IN_PATH = "!$%&'()*+,/:;=@[]|"
_KEPT_IN_QUERY = "!$%&()*+,/:;=?@[\\]^`{|}"


@dataclass(repr=False)
class Request:
    method: str
    url: str
    query: Object = field(default_factory=dict)
    headers: Object = field(default_factory=dict)
    """The header names are in lower case."""
    body: Any = UNDEFINED
    """JSON, text, or the pairs of a multipart form as a tuple."""
    encoding: Literal["json", "form", "multipart", "raw"] = "json"
    array_format: str = "indices"
    space_in_form: str = "%20"
    secret_headers: set[str] = field(default_factory=set)
    has_secret_body: bool = False
    digest: tuple[str, str] | None = None

    def add_to_body(self, fields: Object) -> None:
        if isinstance(self.body, tuple):
            self.body += tuple(fields.items())
        else:
            self.body = object_at(self.body) | fields

    def encoded(self) -> httpx.Request:
        """Raises InvalidInput."""
        headers = {"user-agent": ["tembory-nodes"], **dict(_headers(self.headers))}
        content = self._content(headers)
        headers["accept-encoding"] = ["gzip, deflate"]
        wire = [(name.encode(), line.encode("latin-1")) for name, lines in headers.items() for line in lines]
        return httpx.Request(self.method, self._full_url(), headers=wire, content=content)

    def _full_url(self) -> httpx.URL:
        start, _, query = sendable(self.url).partition("#")[0].partition("?")
        scheme, _, rest = start.replace("\\", "/").partition("://")
        host, _, path = rest.lstrip("/").partition("/")
        query = "&".join(
            filter(None, [quote(query, _KEPT_IN_QUERY), _as_query(self.query, self.array_format)])
        )
        url = f"{scheme}://{host}/{quote(path, _KEPT_IN_PATH)}{'?' if query else ''}{query}"
        origin_of(url)
        return httpx.URL(url)

    def _content(self, headers: dict[str, list[str]]) -> bytes | None:
        declared = "".join(headers.get("content-type", []))
        if self.body is UNDEFINED:
            return None
        if self.encoding == "raw" and not isinstance(self.body, dict | list):
            return str(sendable(as_javascript_text(self.body))).encode()
        if self.encoding == "multipart" or "multipart/form-data" in declared:
            return _multipart(self.body, headers)
        if self.encoding == "form" or declared == _FORM:
            headers["content-type"] = [_FORM]
            text = sendable(self.body) if isinstance(self.body, str) else _as_query(self.body, "indices")
            return text.replace("%20", self.space_in_form).encode()
        headers.setdefault("content-type", ["application/json"])
        return strict_json(with_leaves(defined(self.body), _whole))


def _whole(leaf: Any) -> Any:
    return int(leaf) if isinstance(leaf, float) and leaf.is_integer() and abs(leaf) < 1e21 else leaf


def _as_query(fields: Any, array_format: str) -> str:
    named = (
        fields.items() if isinstance(fields, dict) else enumerate(fields if isinstance(fields, list) else [])
    )
    pairs = (pair for name, value in named for pair in _flattened(str(name), value, array_format))
    return "&".join("=".join(quote(sendable(text), safe="") for text in pair) for pair in pairs)


def _flattened(name: str, value: Any, array_format: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _flattened(f"{name}[{key}]", child, array_format)
    elif isinstance(value, list):
        for index, child in enumerate(value):
            suffix = {"repeat": "", "brackets": "[]"}.get(array_format, f"[{index}]")
            yield from _flattened(name + suffix, child, array_format)
    elif value is not UNDEFINED:
        yield name, "" if value is None else as_javascript_text(value)


def _headers(given: Object) -> Iterator[tuple[str, list[str]]]:
    for name, value in given.items():
        if value is None or value is UNDEFINED or name in _FRAMING:
            continue
        if not _HEADER_NAME.fullmatch(name):
            raise InvalidInput(f"{name[:60]!r} is not the name of a header. Use letters, digits and hyphens.")
        lines = map(as_javascript_text, value if isinstance(value, list) else [value])
        yield name, [re.sub(r"[^\t\x20-\x7e\x80-\xff]", "", line).strip(" \t") for line in lines]


def _multipart(fields: Any, headers: dict[str, list[str]]) -> bytes:
    boundary = secrets.token_hex(16)
    headers["content-type"] = [f"multipart/form-data; boundary={boundary}"]
    text = ""
    for name, value in fields if isinstance(fields, tuple) else object_at(fields).items():
        if value is None or value is UNDEFINED:
            continue
        escaped = re.sub(r'["\r\n]', lambda found: quote(found[0]), name)
        for entry in value if isinstance(value, list) else [value]:
            content = strict_json(entry).decode() if isinstance(entry, dict) else as_javascript_text(entry)
            text += f'--{boundary}\r\nContent-Disposition: form-data; name="{escaped}"\r\n\r\n{content}\r\n'
    return str(sendable(f"{text}--{boundary}--\r\n")).encode()
