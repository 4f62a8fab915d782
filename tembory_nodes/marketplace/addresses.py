"""Reading a file from a path or a URL."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import httpx

from tembory_nodes.contract.errors import InvalidInput, LimitExceeded, NotFound
from tembory_nodes.contract.secrets import hide_secrets

Address = Path | httpx.URL

_CHUNK_BYTES = 2**16
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def address_of(text: str) -> Address:
    try:
        if text.lower().startswith(("http://", "https://")):
            return httpx.URL(text)
        path = url2pathname(urlsplit(text).path) if text.lower().startswith("file:") else text
        return Path(path).expanduser().resolve()
    except (httpx.InvalidURL, ValueError, RuntimeError):
        raise InvalidInput(f"{hide_secrets(text)[:200]!r} is neither a path nor a URL.") from None


def beside(base: Address, reference: str) -> Address:
    """Resolve a reference that was found in the file at `base`."""
    if isinstance(base, Path):
        return address_of(
            reference if "://" in reference else str(base.parent / reference.replace("\\", "/"))
        )
    try:
        return base.join(reference)
    except (httpx.InvalidURL, ValueError):
        raise InvalidInput(f"{hide_secrets(reference)[:200]!r} is no URL.") from None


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
            if not response.is_success:
                raise _unreachable(url, f"the server answered {response.status_code}")
            yield from response.iter_bytes(_CHUNK_BYTES)
    except httpx.HTTPError as error:
        raise _unreachable(url, str(error) or type(error).__name__) from None


def _require_tls(request: httpx.Request) -> None:
    url = request.url
    if url.scheme != "https" and (url.scheme != "http" or url.host not in _LOOPBACK):
        raise InvalidInput(
            f"{hide_secrets(url)} is not served over HTTPS, so anyone on the way could swap the code. "
            "Use an https:// URL, or download the file and give its path.",
            code="insecure_source",
        )


def _unreachable(url: httpx.URL, cause: str) -> NotFound:
    return NotFound(hide_secrets(f"Cannot download {url} ({cause})."), code="unreachable_source")
