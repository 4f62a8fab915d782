"""Keeping secrets out of what is stored, logged or shown to a model."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus

from pydantic import BaseModel, SecretStr

from tembory_nodes.contract.errors import TemboryError

_MIN_CHARS = 4  # Hiding a secret like "1" would only garble the text.
_SECRET_NAME = re.compile("key|secret|token|password|authorization", re.IGNORECASE)
# A URL's user and password, the values in its query, and a Bearer token.
_LIKELY_SECRET = re.compile(
    r"(?<=://)[^/\s]{1,2000}(?=@)|((?<=[?&])[\w.-]{1,64}=)[^&\s'\"]+|(Bearer )[^\s'\"]+"
)


def hide_secrets(value: object, secrets: Iterable[str | None] = ()) -> str:
    """An error or an address as text, without the known secrets and without what may be one."""
    text: str = hide_known_secrets(str(value), secrets)
    return _LIKELY_SECRET.sub(lambda found: f"{found[1] or found[2] or ''}***", text)


def hide_known_secrets(value: Any, secrets: Iterable[str | None], mark: str = "[secret]") -> Any:
    """Text or a JSON value without these secrets, however they are quoted. All else stays, as data must."""
    spellings = {
        each for secret in secrets if secret and len(secret) >= _MIN_CHARS for each in _spellings(secret)
    }
    if not spellings:
        return value
    # The longest first, since one secret may hold another.
    pattern = re.compile("|".join(map(re.escape, sorted(spellings, key=len, reverse=True))))

    def hide(part: Any) -> Any:
        if isinstance(part, dict):
            return {hide(key): hide(item) for key, item in part.items()}
        if isinstance(part, list):
            return [hide(item) for item in part]
        return pattern.sub(mark, part) if isinstance(part, str) else part

    return hide(value)


def _spellings(secret: str) -> Iterator[str]:
    raw = secret.encode(errors="replace")
    yield from (secret, quote(raw), quote(raw, safe=""), quote_plus(raw))
    yield from (json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1], repr(secret)[1:-1])


def safe_message(error: Exception, source: str) -> str:
    """Only our own errors are known to hold no secret. Of any other, only the class is told."""
    return str(error) if isinstance(error, TemboryError) else f"{source} raised {type(error).__name__}."


def secrets_in(value: Any, *, by_name: bool = False) -> Iterator[str]:
    """Each SecretStr at any depth. `by_name` adds plain text in a field such as `apiKey` or `password`."""
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, BaseModel | Mapping):
        for name, field in dict(value).items():
            if by_name and isinstance(field, str) and _SECRET_NAME.search(str(name)):
                yield field.removeprefix("Bearer ")
            yield from secrets_in(field, by_name=by_name)
    elif isinstance(value, list | tuple):
        for part in value:
            yield from secrets_in(part, by_name=by_name)
