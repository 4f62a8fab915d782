"""Keeping secrets out of what is stored, logged or shown to a model."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import Any
from urllib.parse import quote, quote_plus

from pydantic import BaseModel, SecretStr

from tembory_nodes.contract.errors import TemboryError

_MIN_CHARS = 4  # Hiding a secret like "1" would only garble the text.
_SECRET_NAME = re.compile("key|secret|token|password|authorization", re.IGNORECASE)
_SECRET_HEADER = re.compile("auth|cookie|session|sig|cred|pass|pin|code", re.IGNORECASE)
_KEY_NAME = (
    r"(?:(?:api|access|private|secret|subscription|license|account|auth|app|master|functions)[ _-]?key(?:[ _-]?id)?"
    r"|secret|token|pass(?:word|wd|phrase)|pwd|authorization|credentials?|signature|cookie|\bauth|[_-]auth)"
)
_IS_KEY_NAME = re.compile(rf"{_KEY_NAME}$", re.IGNORECASE)
# Each pattern keeps its group `lead`, and hides the rest.
_KEYS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<lead>://)[^/\s]{1,2000}(?=@)",
        r"(?P<lead>-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----)[^-]+",
        r"(?P<lead>\bBearer )[^\s'\"\\]+",
        r"(?P<lead>\bBasic )(?-i:(?![A-Z]?[a-z]+\b))[A-Za-z0-9+/]{6,}=*",  # But not "Basic membership".
        # A key's name and then its value: in a header, a variable, JSON, a repr, a pair, an option or XML.
        rf"""(?P<lead>{_KEY_NAME}(?:\\?["']?(?: provided)? {{0,3}}(?:=>|[:=])|\\?["'],) {{0,3}}b?(?P<quote>\\?["']))"""
        r"(?>(?!(?P=quote))(?:\\.|.))++",
        r"(?P<lead>(?:authorization|cookie): {0,3})(?!Bearer |Basic \*|b?\\?['\"])[^\n'\"]+",
        rf"""(?P<lead>{_KEY_NAME}(?:\\?["']?(?: provided)? {{0,3}}[:=] {{0,3}}|>)"""
        rf"""|(?<![\w-])--[\w-]{{0,30}}{_KEY_NAME} )"""
        r"""(?!Bearer |Basic \*|b?\\?["'])[^\s'"&<>{\[]+""",
        r"(?P<lead>[?&](?:key|sig|code)=| (?:-u|--user) (?=[^\s:]{1,200}:))[^&\s'\"]+",
        r"(?P<lead>['\"](?:-u|--user)['\"], ?['\"](?=[^\s:]{1,200}:))[^'\"]+",  # In a command's list of arguments.
        rf"(?P<lead>{_KEY_NAME}%3D)[^&\s'\"]+",  # In a URL inside a URL.
        # Keys that are known by their shape, and URLs whose path is the key.
        r"(?P<lead>\b)(?-i:(?:sk-|[sr]k_(?:live|test)_|gh[opsu]_|github_pat_|glpat-|xox[abps]-|AKIA|AIza)[\w-]{16,})",
        r"(?P<lead>(?<![\w-]))(?-i:eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*)",
        r"(?P<lead>/bot(?=\d+:)|hooks\.slack\.com/services/|/api/webhooks/)[\w:-]+(?:/[\w-]+/[\w-]+|/[\w-]{40,})?",
    )
]
_QUERY_VALUE = re.compile(r"(?P<lead>[?&][\w.-]{1,64}=)[^&\s'\"]+")


def hide_secrets(value: object, secrets: Iterable[str | None] = ()) -> str:
    """An error or an address as text, without the known secrets and without what may be one."""
    return str(hide_keys(hide_quoted_secrets(str(value), secrets), in_any_query=True))


def hide_keys(value: Any, in_any_query: bool = False) -> Any:
    """Hide what is named or shaped like an API key, in a text or a JSON value.

    Other links keep working, unless `in_any_query` is set, which hides every value in a URL's query.
    """
    if isinstance(value, dict):
        return {
            name: "***"
            if item and isinstance(item, str) and _IS_KEY_NAME.search(name)
            else hide_keys(item, in_any_query)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [hide_keys(item, in_any_query) for item in value]
    if not isinstance(value, str):
        return value
    for pattern in [*_KEYS, _QUERY_VALUE] if in_any_query else _KEYS:
        value = pattern.sub(r"\g<lead>***", value)
    return value


def hide_known_secrets(value: Any, secrets: Iterable[str | None], mark: str = "[secret]") -> Any:
    """Hide these secrets in a text or a JSON value, however they are quoted. Nothing else is changed."""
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


def hide_quoted_secrets(error: str, secrets: Iterable[str | None]) -> str:
    """Hide the secrets, and also the starts and ends that are left where an error shortens them, as pydantic does."""
    known = list(filter(None, secrets))
    return str(hide_known_secrets(error, [*known, *_ends_of(known, error)]))


def _ends_of(secrets: Iterable[str], text: str) -> Iterator[str]:
    for secret, size in product(secrets, range(_MIN_CHARS, 60)):
        if f"{secret[:size]}..." in text:
            yield secret[:size]
        if f"...{secret[-size:]}" in text:
            yield secret[-size:]


def is_secret_header(name: str, value: str) -> bool:
    """Whether to hide a header's value. A short one under a harmless name, such as a tenant, also occurs in data."""
    return len(value) >= 16 or bool(_SECRET_NAME.search(name) or _SECRET_HEADER.search(name))


def safe_message(error: Exception, source: str) -> str:
    """The message of one of our errors, which holds no secret. Of any other error, only the class is named."""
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
