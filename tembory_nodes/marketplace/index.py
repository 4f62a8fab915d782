"""The index: a static JSON file that says where each plugin is, and what its checksum must be."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit
from urllib.request import url2pathname

import httpx
from packaging.utils import canonicalize_name, canonicalize_version
from packaging.version import InvalidVersion, Version
from pydantic import BeforeValidator, ConfigDict, Field, field_validator

from tembory_nodes.contract.base import CamelModel
from tembory_nodes.contract.errors import InvalidInput, LimitExceeded, NotFound, PluginError
from tembory_nodes.contract.files import decode, shipped
from tembory_nodes.contract.secrets import hide_secrets
from tembory_nodes.contract.settings import MIB, Configured
from tembory_nodes.plugins.hooks import PLUGIN_API

HOST = "tembory-nodes"
NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,98}[A-Za-z0-9])?")
MAX_INDEX_BYTES = 16 * MIB

Address = Path | httpx.URL

_CHUNK_BYTES = 2**16
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class MarketplaceSettings(Configured):
    plugin_index: str | None = None
    """The path or URL of the index for `tembory plugins`, in place of the one that ships."""


class _Lenient(CamelModel):
    # Unknown keys are ignored, since a later release may have written the index.
    model_config = ConfigDict(extra="ignore", str_strip_whitespace=True)


class IndexEntry(_Lenient):
    name: str
    version: str
    description: Annotated[str, BeforeValidator(lambda text: "" if text is None else text)] = ""
    source: str = Field(min_length=1)
    """A wheel, a source archive or a project folder: a URL, or a path from the index."""
    checksum: str
    plugin_api: int = Field(ge=1)

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not NAME.fullmatch(name) or canonicalize_name(name) == HOST:
            raise ValueError("must be the name of a plugin's package")
        return canonicalize_name(name)

    @field_validator("version")
    @classmethod
    def _check_version(cls, version: str) -> str:
        try:
            return str(Version(version))
        except InvalidVersion:
            raise ValueError("must be a version such as 1.2.0") from None

    @field_validator("checksum")
    @classmethod
    def _check_checksum(cls, checksum: str) -> str:
        if not (found := re.fullmatch(r"(?:sha256[:=])?([0-9a-f]{64})", checksum.lower())):
            raise ValueError("must be sha256: and 64 hexadecimal digits")
        return f"sha256:{found[1]}"

    @property
    def release(self) -> tuple[str, Version]:
        return self.name, Version(self.version)


class _Document(_Lenient):
    format: Literal[1] = 1
    plugins: list[IndexEntry]

    @field_validator("plugins")
    @classmethod
    def _refuse_doubles(cls, entries: list[IndexEntry]) -> list[IndexEntry]:
        seen: dict[tuple[str, Version], IndexEntry] = {}
        for entry in entries:
            if seen.setdefault(entry.release, entry) != entry:
                raise ValueError(f"{entry.name} {entry.version} is listed twice, in different ways")
        return list(seen.values())


@dataclass(frozen=True)
class Index:
    address: Address
    entries: list[IndexEntry]

    @property
    def names(self) -> set[str]:
        return {entry.name for entry in self.entries}

    def search(self, query: str = "") -> list[IndexEntry]:
        """The best release of each plugin whose name or description holds every word."""
        words = query.casefold().split()
        best = {entry.name: entry for entry in sorted(self.entries, key=_preference)}
        texts = {name: f"{name} {entry.description}".casefold() for name, entry in best.items()}
        return [best[name] for name in sorted(best) if all(word in texts[name] for word in words)]

    def find(self, name: str, version: str | None = None) -> IndexEntry:
        """The entry for that version, or else the newest that fits. Raises if it needs another plugin API."""
        releases = [entry for entry in self.entries if entry.name == canonicalize_name(name)]
        if not releases:
            close = difflib.get_close_matches(name, self.names, n=1)
            hint = f"Did you mean '{close[0]}'?" if close else "Give its index, its path or its git URL."
            raise NotFound(f"The index lists no plugin '{name}'. {hint}", code="unknown_plugin", plugin=name)
        asked = version and canonicalize_version(version)
        wanted = [entry for entry in releases if asked in (None, canonicalize_version(entry.version))]
        if not wanted:
            known = ", ".join(entry.version for entry in sorted(releases, key=lambda entry: entry.release))
            raise NotFound(
                f"The index lists {name} as {known}, not {version}.", code="unknown_plugin", plugin=name
            )
        entry = max(wanted, key=_preference)
        require_api(entry.name, entry.plugin_api)
        return entry

    def source_of(self, entry: IndexEntry) -> Address:
        base, source = self.address, entry.source
        if isinstance(base, Path):
            return address_of(source if "://" in source else str(base.parent / source.replace("\\", "/")))
        try:
            return base.join(source)
        except (httpx.InvalidURL, ValueError):
            raise InvalidInput(f"{hide_secrets(source)[:200]!r} is no URL.") from None


def require_api(plugin: str, needed: int) -> None:
    if needed != PLUGIN_API:
        newer = HOST if needed > PLUGIN_API else plugin
        raise PluginError(
            f"{plugin} needs plugin API {needed}, and this is {PLUGIN_API}. It takes a newer {newer}.",
            code="incompatible_plugin",
            plugin=plugin,
        )


def shipped_index() -> Index:
    return read_index(shipped("examples") / "plugin-index.json")


def load_index(location: str | None = None) -> Index:
    """The given index, else the configured one, else the one that ships."""
    location = MarketplaceSettings.load(plugin_index=location).plugin_index
    if not location:
        return shipped_index()
    address = address_of(location)
    return read_index(address / "index.json" if isinstance(address, Path) and address.is_dir() else address)


def read_index(address: Address) -> Index:
    subject = f"plugin index {hide_secrets(address)}"
    content = b"".join(chunks(address, MAX_INDEX_BYTES))
    try:
        if isinstance(document := json.loads(decode(content)), dict):
            return Index(address, _Document.parse(document, subject).plugins)
        problem = f'Invalid {subject}: it must be an object such as {{"plugins": […]}}.'
    except InvalidInput as error:
        problem = str(error)
    except (ValueError, RecursionError) as error:
        problem = f"Invalid {subject}: it is no JSON in UTF-8 ({error})."
    raise InvalidInput(f"{problem} `tembory plugins index` writes a valid one.", code="invalid_index")


def write_index(path: Path, entries: Iterable[IndexEntry]) -> None:
    document = _Document(plugins=sorted(entries, key=lambda entry: entry.release))
    draft = path.with_name(f".{path.name}.part")
    draft.write_text(document.model_dump_json(by_alias=True, indent=2) + "\n", encoding="utf-8")
    draft.replace(path)


def _preference(entry: IndexEntry) -> tuple[bool, bool, Version]:
    version = Version(entry.version)
    return entry.plugin_api == PLUGIN_API, not version.is_prerelease, version


def address_of(text: str) -> Address:
    try:
        if text.lower().startswith(("http://", "https://")):
            return httpx.URL(text)
        path = url2pathname(urlsplit(text).path) if text.lower().startswith("file:") else text
        return Path(path).expanduser().resolve()
    except (httpx.InvalidURL, ValueError, RuntimeError):
        raise InvalidInput(f"{hide_secrets(text)[:200]!r} is neither a path nor a URL.") from None


def chunks(address: Address, limit_bytes: int) -> Iterator[bytes]:
    size = 0
    for chunk in _read(address) if isinstance(address, Path) else _download(address):
        if (size := size + len(chunk)) > limit_bytes:
            raise LimitExceeded(f"{hide_secrets(address)} is larger than {limit_bytes // 2**20} MiB.")
        yield chunk


def _read(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk
    except OSError as error:
        raise NotFound(f"Cannot read {path}: {error.strerror}.", code="unreachable_source") from None


def _download(url: httpx.URL) -> Iterator[bytes]:
    hooks = {"request": [_require_tls]}  # A hook sees redirects too.
    try:
        with (
            httpx.Client(follow_redirects=True, timeout=30, event_hooks=hooks) as client,
            client.stream("GET", url) as response,
        ):
            if response.is_success:
                yield from response.iter_bytes(_CHUNK_BYTES)
                return
            cause = f"the server answered {response.status_code}"
    except httpx.HTTPError as error:
        cause = str(error) or type(error).__name__
    raise NotFound(hide_secrets(f"Cannot download {url} ({cause})."), code="unreachable_source")


def _require_tls(request: httpx.Request) -> None:
    url = request.url
    if url.scheme != "https" and (url.scheme != "http" or url.host not in _LOOPBACK):
        raise InvalidInput(
            f"{hide_secrets(url)} is not served over HTTPS, so anyone on the way could swap the code. "
            "Use an https:// URL, or download the file and give its path.",
            code="insecure_source",
        )
