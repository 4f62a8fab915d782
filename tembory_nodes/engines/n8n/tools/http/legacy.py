"""The older HTTP tool (`toolHttpRequest`), in which the model fills `{placeholders}`."""

from typing import Any
from urllib.parse import quote

from tembory_nodes.background.deadline import Deadline
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import json_or, sendable
from tembory_nodes.engines.n8n.tools.base import NodeCall
from tembory_nodes.engines.n8n.tools.http.addresses import address, after_origin
from tembory_nodes.engines.n8n.tools.http.common import (
    HttpTool,
    answer_settings,
    as_object,
    before_sending,
    method_of,
    settle_headers,
)
from tembory_nodes.engines.n8n.tools.http.credentials import authorization
from tembory_nodes.engines.n8n.tools.http.exchange import TIMEOUT_SECONDS, SendOptions, send
from tembory_nodes.engines.n8n.tools.http.json_templates import json_value
from tembory_nodes.engines.n8n.tools.http.request import Request
from tembory_nodes.engines.n8n.tools.http.results import failure, text_of
from tembory_nodes.engines.n8n.tools.http.templates import Filler, Gap
from tembory_nodes.n8n.expressions import UNDEFINED
from tembory_nodes.n8n.http_nodes import Placeholder, legacy_pairs, placeholders_of, whole_part_name
from tembory_nodes.n8n.shapes import Object


class LegacyHttpTool(HttpTool):
    def run(self, call: NodeCall) -> str:
        with before_sending():
            request = _request(call)
            access = authorization(call.node, call.credentials)
            access.add_to(request)
            settings = answer_settings(call)
        if request.method == "GET":
            request.body = UNDEFINED
        deadline = Deadline.after(TIMEOUT_SECONDS, "the tool's timeout")
        answer = send(request, SendOptions(deadline, [call.allowed_hosts, access.hosts]))
        if answer.status >= 300:
            raise failure(answer, access.secrets)
        try:
            return text_of(answer, settings)
        except InvalidInput as error:
            raise failure(answer, access.secrets, str(error)) from None


def _request(call: NodeCall) -> Request:
    parameters = call.node.parameters
    placeholders = {each.name: each for each in placeholders_of(parameters)}
    filler = Filler(call.scope, _arguments(call, list(placeholders.values())), placeholders)
    unquoted = {
        name: value.strip("'\"") if isinstance(value, str) else value
        for name, value in filler.arguments.items()
    }
    url = address(filler.template(parameters.get("url")), unquoted)
    origin, path = after_origin(url)
    # n8n escapes the path again, including its percent signs.
    path = quote(sendable(path), "!#$&'()*+,/:;=?@")
    request = Request(
        method_of(filler.value(parameters.get("method", "GET"))),
        origin + path,
        as_object(_part(parameters, "Query", filler), "query"),
        as_object(_part(parameters, "Headers", filler), "headers"),
        _part(parameters, "Body", filler) or UNDEFINED,
        space_in_form="+",
    )
    settle_headers(request, call, [parameters.get("parametersHeaders"), parameters.get("jsonHeaders")])
    request.headers.setdefault("accept", "application/json, text/plain, */*")
    return request


def _arguments(call: NodeCall, placeholders: list[Placeholder]) -> Object:
    given = dict(call.arguments)
    if call.node.version < 1.1 and placeholders:  # Before version 1.1, all placeholders arrive in one text.
        text = given.get("input", "")
        given = json_or(None, text) if isinstance(text, str) else text
        if not isinstance(given, dict):
            given = {placeholders[0].name: text} if len(placeholders) == 1 else as_object(given, "input")
    for name, required, kind, _ in placeholders:
        if required and given.get(name) is None:
            raise InvalidInput(f"The argument '{name}' is missing. Give it a value.")
        if kind == "json" and isinstance(given.get(name), str):
            given[name] = json_or(given[name], given[name])
    return given


def _part(parameters: Object, part: str, filler: Filler) -> Any:
    form = parameters.get(f"specify{part}", "keypair")
    if not parameters.get(f"send{part}"):
        return {}
    if form == "model":
        return filler.arguments[whole_part_name(part)]
    if form == "json":
        template = filler.template(parameters.get(f"json{part}"))
        return json_value(template, filler.arguments, part.lower(), forgiving=True) if template else {}
    fields = {}
    # The author's own values come first.
    for pair in sorted(
        legacy_pairs(parameters, part), key=lambda pair: pair.get("valueProvider") != "fieldValue"
    ):
        written = pair.get("value", "")
        if pair.get("valueProvider") != "fieldValue":
            fields[pair["name"]] = filler.arguments.get(pair["name"], UNDEFINED)
        elif any(isinstance(each, Gap) and each.is_argument for each in filler.template(written)):
            fields[filler.value(pair["name"])] = filler.text(written)
        elif (value := filler.value(written)) or isinstance(value, dict | list):
            fields[filler.value(pair["name"])] = value
    return fields
