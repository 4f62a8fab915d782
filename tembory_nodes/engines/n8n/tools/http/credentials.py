"""Turns the host's credentials, in n8n's own shapes, into headers and parameters."""

from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import SecretStr

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import at_path, json_or, with_leaves
from tembory_nodes.engines.n8n.tools.http.request import Request
from tembory_nodes.n8n.shapes import Object, leaves, object_at, objects_at, text_at
from tembory_nodes.n8n.workflow import WorkflowNode

_FIELDS = {
    "httpBasicAuth": ("user", "password"),
    "httpDigestAuth": ("user", "password"),
    "httpHeaderAuth": ("name", "value"),
    "httpQueryAuth": ("name", "value"),
}
_TOKEN_FIELDS = (
    "accessToken",
    "apiKey",
    "token",
    "apiToken",
    "botToken",
    "serviceRole",
    "oauthTokenData.access_token",
)
# For services that take no bearer token: the part of the request that holds the key, its name, and its
# prefix.
_PLACES = {
    "anthropicApi": ("headers", "x-api-key", ""),
    "azureOpenAiApi": ("headers", "api-key", ""),
    "clickUpApi": ("headers", "authorization", ""),
    "discordBotApi": ("headers", "authorization", "Bot "),
    "elevenLabsApi": ("headers", "xi-api-key", ""),
    "githubApi": ("headers", "authorization", "token "),
    "gitlabApi": ("headers", "private-token", ""),
    "googlePalmApi": ("qs", "key", ""),
    "linearApi": ("headers", "authorization", ""),
    "n8nApi": ("headers", "x-n8n-api-key", ""),
    "nocoDbApiToken": ("headers", "xc-token", ""),
    "openWeatherMapApi": ("qs", "appid", ""),
    "pineconeApi": ("headers", "api-key", ""),
    "pipedriveApi": ("qs", "api_token", ""),
    "qdrantApi": ("headers", "api-key", ""),
    "serpApi": ("qs", "api_key", ""),
    "shopifyAccessTokenApi": ("headers", "x-shopify-access-token", ""),
    "shopifyOAuth2Api": ("headers", "x-shopify-access-token", ""),
}
_DEFAULT_HEADERS = {"notionApi": {"notion-version": "2022-02-22"}}


@dataclass(repr=False)
class Authorization:
    headers: Object = field(default_factory=dict)
    qs: Object = field(default_factory=dict)
    body: Object = field(default_factory=dict)
    defaults: Mapping[str, str] = field(default_factory=dict)
    """Headers that are not secret, and that the node's own headers override."""
    digest: tuple[str, str] | None = None
    hosts: list[str] | None = None
    """The hosts to which the credential may be sent, or None if it sets no limit."""

    @property
    def secrets(self) -> list[str]:
        """The secrets in the form in which they are sent, since that is how a server may echo them."""
        values = [str(leaf) for _, leaf in leaves([self.headers, self.qs, self.body])]
        return [*values, *(value.partition(" ")[2] for value in values), *(self.digest or ())[1:]]

    def add_to(self, request: Request) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        request.headers = {**self.defaults, **request.headers, **headers}
        request.secret_headers |= headers.keys()
        request.query |= self.qs
        request.digest = self.digest
        if self.body:
            request.add_to_body(self.body)
            request.has_secret_body = True


def credential_type(node: WorkflowNode) -> str | None:
    parameter = {"genericCredentialType": "genericAuthType", "predefinedCredentialType": "nodeCredentialType"}
    name = parameter.get(text_at(node.parameters, "authentication") or "")
    return (text_at(node.parameters, name) or next(iter(node.credentials), None)) if name else None


def authorization(
    node: WorkflowNode, credentials: Mapping[str, Any], kind: str | None = None
) -> Authorization:
    """What the node's credential adds to a request. `kind` defaults to the type that an HTTP node names.

    Raises InvalidInput, whose message quotes no part of the credential.
    """
    if (kind := kind or credential_type(node)) is None:
        return Authorization()
    given = with_leaves(credentials.get(kind), _revealed)
    fields = {"token": given} if isinstance(given, str) else object_at(given)
    if (found := _read(kind, fields)) is None:
        raise InvalidInput(
            f"The {kind} credential of '{node.name}' has the wrong shape. Give an object with {_shape(kind)}.",
            code="invalid_credential",
        )
    if (rule := fields.get("allowedHttpRequestDomains")) in ("domains", "none"):
        found.hosts = (text_at(fields, "allowedDomains") or "").split(",") if rule == "domains" else []
    return found


def _revealed(leaf: Any) -> Any:
    return leaf.get_secret_value() if isinstance(leaf, SecretStr) else leaf


def _read(kind: str, fields: Object) -> Authorization | None:
    if kind in _FIELDS:
        first, second = (text_at(fields, name) for name in _FIELDS[kind])
        if first is None or second is None or not (first or kind == "httpBasicAuth"):
            return None
        if kind == "httpBasicAuth":
            return Authorization({"authorization": basic(first, second)})
        if kind == "httpDigestAuth":
            return Authorization(digest=(first, second))
        return (
            Authorization({first: second}) if kind == "httpHeaderAuth" else Authorization(qs={first: second})
        )
    parts = fields.get("json", fields)
    parts = json_or(None, parts) if isinstance(parts, str) else parts
    headers, query, body = (object_at(parts, name) for name in ("headers", "qs", "body"))
    if listed := objects_at(headers, "values"):  # n8n's Multiple Headers Auth.
        headers = {str(header.get("name")): header.get("value") for header in listed}
    if headers or query or body:
        return Authorization(headers, query, body)
    token = next(filter(None, (at_path(fields, name) for name in _TOKEN_FIELDS)), None)
    if kind == "httpCustomAuth" or not isinstance(token, str):
        return None
    place, name, prefix = _PLACES.get(kind, ("headers", "authorization", "Bearer "))
    if place == "qs":
        return Authorization(qs={name: token})
    return Authorization(
        {name: prefix + token, **({"apikey": token} if kind == "supabaseApi" else {})},
        defaults=_DEFAULT_HEADERS.get(kind, {}),
    )


def basic(user: str, password: str) -> str:
    return "Basic " + b64encode(f"{user}:{password}".encode(errors="replace")).decode()


def _shape(kind: str) -> str:
    if kind in _FIELDS:
        return " and ".join(f"`{name}`" for name in _FIELDS[kind])
    if kind == "httpCustomAuth":
        return "`json`, which holds `headers`, `qs` or `body`"
    return "`token`" if kind == "httpBearerAuth" else "`accessToken`, `apiKey` or `headers`"
