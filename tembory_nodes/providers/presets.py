"""Presets: which model to call, where, and with which key."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import httpx
from pydantic import AfterValidator, Field, SecretStr

from tembory_nodes.contract.base import CamelModel
from tembory_nodes.contract.errors import InvalidInput, NotFound
from tembory_nodes.contract.settings import Configured
from tembory_nodes.providers.http import Endpoint

Credentials = Mapping[str, Any]
DAY_MS = 86_400_000


def _checked_url(url: str) -> str:
    url = url.strip()
    try:
        parts = urlsplit(url)
        is_http = parts.scheme in ("http", "https")
        valid = is_http and parts.hostname and parts.port != 0 and httpx.URL(url).host
    except (ValueError, httpx.InvalidURL):
        valid = False
    if not valid:
        raise InvalidInput("A base URL must look like https://HOST/v1.")
    if parts.username or parts.password:
        raise InvalidInput("A base URL must hold no password. Name a credential instead.")
    return url


class Preset(CamelModel):
    """A model, and how to reach it."""

    provider: str
    """`openai`, `openai-responses`, `anthropic`, `openai-compatible`, `azure`, `gemini`, `ollama`,
    `llama.cpp`, `openrouter`, or one that a plugin adds."""
    model: str = ""
    """The provider's name for the model. On Azure, the deployment."""
    base_url: Annotated[str, AfterValidator(_checked_url)] | None = None
    """The API's address, with its `/v1`."""
    credential: str | None = None
    """The name of the host's credential that holds `apiKey`. Without one, the provider's usual variable."""
    context: str = ""
    """The start of the system message."""
    api_timeout: float = Field(default=10_000, gt=0, le=DAY_MS)
    """The connect timeout, in milliseconds."""
    deadline: float = Field(default=600_000, gt=0, le=DAY_MS)
    """How long a whole call may take, in milliseconds."""
    max_retries: int = Field(default=2, ge=0, le=20)
    """Further tries after a rate limit, an overload or a lost connection."""
    max_output_tokens: int | None = Field(default=None, ge=1)
    """The longest reply, reasoning included."""
    temperature: float | None = Field(default=None, ge=0, le=2)
    """Left out for models that reject it."""
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    """Each model accepts some of these."""
    starts_in_reasoning: bool | None = None
    """The model's template opens its reasoning, so a stream waits for the closing mark. By default, the model's
    name tells."""
    images: bool = True
    """Whether the model takes images."""
    extra_body: dict[str, Any] = Field(default_factory=dict)
    """Further fields of each request, sent as they are."""


class PresetSettings(Configured):
    presets: dict[str, Preset] = Field(default_factory=dict)
    """Presets by name. The one named `default` is used where none is given."""


@dataclass(frozen=True)
class Service:
    """A built-in provider: its API, its address, and the environment variables that configure it."""

    api: Literal["chat", "responses", "anthropic"] = "chat"
    url: str | None = None
    url_variable: str = ""
    key_variable: str = ""
    default_model: str = ""


# Newer models than this default take tools only in the Responses API, which a server at OPENAI_BASE_URL may lack.
_OPENAI = Service("chat", "https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY", "gpt-5.4-mini")
SERVICES = {
    "openai": _OPENAI,
    "openai-responses": replace(_OPENAI, api="responses"),
    "anthropic": Service(
        "anthropic",
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        "ANTHROPIC_API_KEY",
        "claude-sonnet-5-6",
    ),
    "openai-compatible": Service(url_variable="OPENAI_BASE_URL"),
    "azure": Service(url_variable="AZURE_OPENAI_ENDPOINT", key_variable="AZURE_OPENAI_API_KEY"),
    "gemini": Service(
        url="https://generativelanguage.googleapis.com/v1beta/openai", key_variable="GEMINI_API_KEY"
    ),
    "openrouter": Service(url="https://openrouter.ai/api/v1", key_variable="OPENROUTER_API_KEY"),
    "ollama": Service(url="http://localhost:11434/v1"),
    "llama.cpp": Service(url="http://localhost:9931/v1", default_model="default"),
}


def find_preset(preset: str | Mapping[str, Any] | Preset | None = None) -> Preset:
    """Look a name up in the settings, or else read it as `PROVIDER` or `PROVIDER/MODEL`."""
    if isinstance(preset, Preset):
        return preset
    if not isinstance(preset, str | None):
        return Preset.parse(preset, "preset")
    named = PresetSettings.load().presets
    name = preset or ("default" if "default" in named else _provider_with_a_key())
    if name in named:
        return named[name]
    provider, slash, model = name.partition("/")
    if slash or provider in SERVICES:
        return Preset(provider=provider, model=model)
    raise NotFound(
        f"No preset is named {name!r}. Add [presets.NAME] to tembory.toml, or use PROVIDER/MODEL, "
        f"such as ollama/qwen3. The settings name: {', '.join(named) or 'none'}.",
        code="unknown_preset",
    )


def _provider_with_a_key() -> str:
    for provider in ("openai", "anthropic"):
        if os.environ.get(SERVICES[provider].key_variable):
            return provider
    raise NotFound(
        "No model is set up. Name a preset, such as ollama/qwen3, set OPENAI_API_KEY or ANTHROPIC_API_KEY, "
        "or add [presets.default] to tembory.toml.",
        code="unknown_preset",
    )


def endpoint_of(preset: Preset, credentials: Credentials | None = None) -> Endpoint:
    """The address and headers of a built-in provider."""
    if preset.provider not in SERVICES:
        raise InvalidInput(f"The provider {preset.provider!r} has no known HTTP API. Use openai-compatible.")
    url = _base_url(preset)
    key = api_key(preset.credential, credentials) or _usual_key(preset.provider, url)
    headers = {"anthropic-version": "2023-06-01"} if preset.provider == "anthropic" else {}
    if key:
        if not (key.isascii() and key.isprintable()):
            raise InvalidInput("The API key holds a character that no key has. Copy it again.")
        name = {"anthropic": "x-api-key", "azure": "api-key"}.get(preset.provider)
        headers |= {name: key} if name else {"authorization": f"Bearer {key}"}
    return Endpoint(url, headers, preset.api_timeout / 1000, preset.deadline / 1000, preset.max_retries)


def api_key(credential: str | None, credentials: Credentials | None) -> str | None:
    """The key in the named credential, if one is named."""
    if credential is None:
        return None
    key = (credentials or {}).get(credential)
    if isinstance(key, Mapping):
        key = key.get("apiKey") or key.get("api_key")
    if isinstance(key, SecretStr):
        key = key.get_secret_value()
    if not isinstance(key, str) or not key.strip():
        raise NotFound(
            f"The credential {credential!r} is missing, or has no apiKey. Have the host pass it.",
            code="missing_credential",
        )
    return key.strip()


def _usual_key(provider: str, url: str) -> str | None:
    service = SERVICES[provider]
    if provider == "openai-compatible":
        # A key in the environment goes only to the address that it is meant for.
        owners = (s for s in SERVICES.values() if s.key_variable and url.rstrip("/") in _addresses(s))
        service = next(owners, service)
    key = os.environ.get(service.key_variable, "").strip()
    if not key and service.key_variable and url.startswith(service.url or " "):
        raise NotFound(
            f"The provider {provider} needs a key. Set {service.key_variable}, or name a credential.",
            code="missing_credential",
        )
    return key or None


def _addresses(service: Service) -> tuple[str | None, str]:
    return service.url, os.environ.get(service.url_variable, "").strip().rstrip("/")


def _base_url(preset: Preset) -> str:
    service = SERVICES[preset.provider]
    url = preset.base_url or os.environ.get(service.url_variable) or service.url
    if not url:
        raise InvalidInput(f"A preset for {preset.provider} needs a baseUrl, or {service.url_variable}.")
    parts = urlsplit(_checked_url(url))
    path = parts.path.rstrip("/")
    if preset.provider == "anthropic" and not path.endswith("/v1"):
        path += "/v1"
    elif preset.provider in ("azure", "ollama", "llama.cpp") and not path:
        path = "/openai/v1" if preset.provider == "azure" else "/v1"
    return parts._replace(path=path).geturl()
