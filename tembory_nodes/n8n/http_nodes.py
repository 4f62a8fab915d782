"""What the two HTTP tools' parameters say, before anything is evaluated."""

import re
from typing import NamedTuple

from tembory_nodes.n8n.expressions import IN_BRACES
from tembory_nodes.n8n.shapes import Object, objects_at, text_at

PLACEHOLDER = re.compile(r"\{([A-Za-z0-9_-]+)\}")
PARTS = ("Query", "Headers", "Body")

ANSWER_SETTINGS = (
    "responseType",
    "dataField",
    "fieldsToInclude",
    "fields",
    "cssSelector",
    "onlyContent",
    "elementsToOmit",
    "truncateResponse",
    "maxLength",
)


def parameters_in_use(parameters: Object) -> Object:
    """The parameters of `httpRequestTool` that the editor shows, in its order. n8n ignores the others."""
    names = ["toolDescription", "method", "url", "authentication"]
    for part, pairs in (("Query", "queryParameters"), ("Headers", "headerParameters")):
        if parameters.get(f"send{part}"):
            as_json = parameters.get(f"specify{part}") == "json"
            names += [f"send{part}", f"specify{part}", f"json{part}" if as_json else pairs]
    if parameters.get("sendBody"):
        names += ["sendBody", "contentType", *_body_parameters(parameters)]
    names.append("options")
    if parameters.get("optimizeResponse"):
        names += ["optimizeResponse", *ANSWER_SETTINGS]
    return {name: parameters[name] for name in names if name in parameters}


def _body_parameters(parameters: Object) -> list[str]:
    content, form = parameters.get("contentType", "json"), parameters.get("specifyBody")
    if content == "raw":
        return ["rawContentType", "body"]
    if content == "binaryData":
        return ["inputDataFieldName"]
    if (content, form) == ("json", "json"):
        return ["specifyBody", "jsonBody"]
    if (content, form) == ("form-urlencoded", "string"):
        return ["specifyBody", "body"]
    return ["bodyParameters"]


class Placeholder(NamedTuple):
    """An argument of the legacy `toolHttpRequest`."""

    name: str
    required: bool
    type: str | None
    """None if the author chose none."""
    description: str


def whole_part_name(part: str) -> str:
    """The argument that holds a whole part of the request, where the author left that to the model."""
    return "qs" if part == "Query" else part.lower()


def legacy_pairs(parameters: Object, part: str) -> list[Object]:
    return [pair for pair in objects_at(parameters, f"parameters{part}", "values") if text_at(pair, "name")]


def placeholders_of(parameters: Object) -> list[Placeholder]:
    definitions = {
        (text_at(each, "name") or "").strip("{}"): each
        for each in reversed(objects_at(parameters, "placeholderDefinitions", "values"))
    }
    found: dict[str, Placeholder] = {}

    def add(name: str, required: bool = True) -> None:
        kind = text_at(definitions, name, "type")
        description = text_at(definitions, name, "description") or ""
        found[name] = Placeholder(name, required, None if kind == "not specified" else kind, description)

    def add_from(text: str | None) -> None:
        if text and text.startswith("="):
            text = IN_BRACES.sub("", text)
        for name in PLACEHOLDER.findall(text or ""):
            add(name)

    add_from(text_at(parameters, "url"))
    for part in PARTS:
        form = parameters.get(f"specify{part}", "keypair")
        if not parameters.get(f"send{part}"):
            continue
        if form == "model":
            name = whole_part_name(part)
            found[name] = Placeholder(name, True, "json", f"The request's {part.lower()}, as an object")
        elif form == "json":
            add_from(text_at(parameters, f"json{part}"))
        else:
            for pair in legacy_pairs(parameters, part):
                if pair.get("valueProvider") == "fieldValue":
                    add_from(text_at(pair, "value"))
                else:
                    add(pair["name"], pair.get("valueProvider") != "modelOptional")
    return list(found.values())
