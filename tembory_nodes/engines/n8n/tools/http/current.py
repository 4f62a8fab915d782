"""The HTTP Request node as a tool (`httpRequestTool`)."""

from copy import deepcopy
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl

from tembory_nodes.background.deadline import Deadline
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import at_path, json_or
from tembory_nodes.engines.n8n.lack import Lack
from tembory_nodes.engines.n8n.tools.base import NodeCall
from tembory_nodes.engines.n8n.tools.http.addresses import address
from tembory_nodes.engines.n8n.tools.http.common import (
    HttpTool,
    answer_settings,
    as_object,
    before_sending,
    method_of,
    not_done_here,
    settle_headers,
)
from tembory_nodes.engines.n8n.tools.http.credentials import authorization
from tembory_nodes.engines.n8n.tools.http.exchange import MAX_REDIRECTS, TIMEOUT_SECONDS, SendOptions, send
from tembory_nodes.engines.n8n.tools.http.json_templates import json_text, json_value
from tembory_nodes.engines.n8n.tools.http.optimizers import put
from tembory_nodes.engines.n8n.tools.http.pages import pages
from tembory_nodes.engines.n8n.tools.http.request import READING, Request
from tembory_nodes.engines.n8n.tools.http.results import failure, items_of
from tembory_nodes.engines.n8n.tools.http.templates import Filler
from tembory_nodes.n8n.expressions import UNDEFINED, resolve
from tembory_nodes.n8n.expressions.wording import as_javascript_text
from tembory_nodes.n8n.http_nodes import parameters_in_use
from tembory_nodes.n8n.shapes import Object, object_at, objects_at, text_at
from tembory_nodes.n8n.workflow import WorkflowNode

_PAGES = "application/json,text/html,application/xhtml+xml,application/xml,text/*;q=0.9"
_ACCEPT = {"json": "application/json,text/*;q=0.99", "text": f"{_PAGES}, */*;q=0.1"}
_ACCEPT_ANY = f"{_PAGES}, image/*;q=0.8, */*;q=0.7"


class HttpRequestTool(HttpTool):
    def lack(self, node: WorkflowNode) -> Lack | None:
        parameters = parameters_in_use(node.parameters)
        kinds = [pair.get("parameterType") for pair in objects_at(parameters, "bodyParameters", "parameters")]
        if parameters.get("contentType") == "binaryData" or "formBinaryData" in kinds:
            return not_done_here(node, "uploads a file")
        if node.parameters.get("provideSslCertificates"):
            return not_done_here(node, "uses a client certificate")
        return super().lack(node)

    def needs_javascript(self, node: WorkflowNode) -> bool:
        return bool(_pagination(node))

    def run(self, call: NodeCall) -> list[Any]:
        with before_sending():
            written = object_at(call.node.parameters, "options")
            options = resolve({name: written[name] for name in written.keys() - {"pagination"}}, call.scope)
            request = _Builder(call, options).request()
            access = authorization(call.node, call.credentials)
            access.add_to(request)
            sending, settings = _send_options(options, call, access.hosts), answer_settings(call)
        response_options = object_at(options, "response", "response")
        paging = _pagination(call.node)
        answers = pages(request, sending, paging, call.scope) if paging else [(send(request, sending), False)]
        items: list[Any] = []
        for number, (answer, is_end) in enumerate(answers):
            if number:
                answer = replace(answer, follows="an earlier page")
            # Options that accept errors must not hide that an action's outcome is unknown.
            is_in_doubt = answer.status >= (400 if answer.follows and not number else 500)
            is_accepted = is_end or response_options.get("neverError")
            if (is_in_doubt and request.method not in READING) or (answer.status >= 300 and not is_accepted):
                raise failure(answer, access.secrets)
            try:
                items += items_of(answer, response_options, settings)
            except InvalidInput as error:
                raise failure(answer, access.secrets, str(error)) from None
        return items


def _pagination(node: WorkflowNode) -> Object:
    written = object_at(node.parameters, "options", "pagination", "pagination")
    return {} if written.get("paginationMode") == "off" else written


def _send_options(options: Object, call: NodeCall, credential_hosts: list[str] | None) -> SendOptions:
    redirect = at_path(options, "redirect", "redirect") if "redirect" in options else {}
    follows = isinstance(redirect, dict) and redirect.get("followRedirects", True)
    most = _positive(at_path(redirect, "maxRedirects")) or MAX_REDIRECTS
    seconds = (_positive(options.get("timeout")) or 1000 * TIMEOUT_SECONDS) / 1000
    return SendOptions(
        Deadline.after(seconds, "the tool's timeout"),
        [call.allowed_hosts, credential_hosts],
        max_redirects=int(min(most, 100)) if follows else 0,
        shares_credentials=options.get("sendCredentialsOnCrossOriginRedirect") is True,
        verifies_certificates=not options.get("allowUnauthorizedCerts"),
        proxy=text_at(options, "proxy") or None,
    )


def _positive(value: Any) -> float | None:
    value = json_or(None, value) if isinstance(value, str) else value
    return value if isinstance(value, int | float) and 0 < value < 2**31 else None


class _Builder:
    def __init__(self, call: NodeCall, options: Object) -> None:
        self.call, self.options = call, options
        self.parameters = parameters_in_use(call.node.parameters)
        self.filler = Filler(call.scope, call.arguments, {})

    def request(self) -> Request:
        parameters = self.parameters
        request = Request(
            method_of(self.filler.value(parameters.get("method", "GET"))),
            address(self.filler.template(parameters.get("url")), self.call.arguments),
            self._fields("Query", "queryParameters"),
            {name: value for name, value in self._fields("Headers", "headerParameters").items() if name},
            array_format=text_at(self.options, "queryParameterArrays") or "indices",
        )
        settle_headers(
            request, self.call, [parameters.get("headerParameters"), parameters.get("jsonHeaders")]
        )
        form = text_at(self.options, "response", "response", "responseFormat") or ""
        request.headers.setdefault("accept", _ACCEPT.get(form, _ACCEPT_ANY))
        if parameters.get("sendBody"):
            self._add_body(request)
        return request

    def _fields(self, part: str, pairs: str) -> Object:
        if not self.parameters.get(f"send{part}"):
            return {}
        if self.parameters.get(f"specify{part}") == "json":
            return as_object(self._json(part), part.lower())
        return self._collected(pairs)

    def _json(self, part: str) -> Any:
        written = self.parameters.get(f"json{part}", "")
        if isinstance(written, dict | list):
            return resolve(written, self.call.scope)
        return json_value(self.filler.template(written), self.call.arguments, part.lower())

    def _pairs(self, parameter: str) -> list[tuple[str, Any]]:
        """The names and values, evaluated. The editor starts with one blank pair, which an export omits but
        n8n sends.
        """
        pairs = objects_at(self.parameters, parameter, "parameters") if parameter in self.parameters else [{}]
        value = self.filler.value
        return [
            (as_javascript_text(value(pair.get("name", ""))), value(pair.get("value", ""))) for pair in pairs
        ]

    def _collected(self, parameter: str) -> Object:
        """The pairs as an object. A repeated name makes a list from version 4.3 on, and earlier replaces the
        value.
        """
        fields: Object = {}
        for name, value in self._pairs(parameter):
            earlier = fields.get(name, UNDEFINED) if self.call.node.version >= 4.3 else UNDEFINED
            if earlier is not UNDEFINED:
                value = [*earlier, value] if isinstance(earlier, list) else [earlier, value]
            fields[name] = value
        return fields

    def _add_body(self, request: Request) -> None:
        content, form = self.parameters.get("contentType", "json"), self.parameters.get("specifyBody")
        if content == "raw":
            request.headers["content-type"] = self.filler.text(self.parameters.get("rawContentType"))
            request.encoding, request.body = "raw", self._raw(request.headers["content-type"])
        elif content == "multipart-form-data":
            request.encoding, request.body = "multipart", tuple(self._pairs("bodyParameters"))
        elif content == "form-urlencoded" and form == "string":
            text = self.filler.text(self.parameters.get("body")).removeprefix("?")
            request.encoding, request.body = "form", dict(parse_qsl(text, keep_blank_values=True))
        elif content == "form-urlencoded":
            request.encoding, request.body = "form", self._collected("bodyParameters")
        elif form == "json":
            request.body = self._json("Body")
        else:
            request.body = {}
            for name, value in self._pairs("bodyParameters"):
                put(request.body, name, deepcopy(value))  # A later pair may write into it.

    def _raw(self, content_type: str) -> Any:
        written = self.parameters.get("body", "")
        value = self.filler.value(written)
        if "json" not in content_type or not isinstance(value, str):
            return value
        text = json_text(self.filler.template(written), self.call.arguments).strip()
        if json_or(UNDEFINED, text) is UNDEFINED and "application/json" in content_type:
            return json_value(self.filler.template(written), self.call.arguments, "body")
        return text if "application/json" in content_type or text != value.strip() else value
