"""The JSON Schemas that n8n offers a model, made from an author's example or hand-written schema."""

import json
from collections import Counter
from typing import Any

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.n8n.shapes import Object, list_at, object_at
from tembory_nodes.n8n.workflow import WorkflowNode

DRAFT = "http://json-schema.org/draft-07/schema#"

_PLAIN_TYPES = ("string", "number", "integer", "boolean", "null")
_FORMATS = ("email", "ipv4", "ipv6", "uri", "uuid", "date-time", "time", "date", "duration")


def schema_of(node: WorkflowNode, *, all_required: bool) -> Object:
    """A tool's schema, from its example or its hand-written schema. Raises InvalidInput."""
    manual = node.parameters.get("schemaType") == "manual"
    parameter = "inputSchema" if manual else "jsonSchemaExample"
    value = node.parameters.get(parameter)
    if value is None:
        value = (
            {"type": "object", "properties": {"some_input": {"type": "string"}}}
            if manual
            else {"some_input": ""}
        )
    try:
        value = json.loads(value.removeprefix("=")) if isinstance(value, str) else value
        return as_offered(value) if manual else from_example(value, all_required)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(
            f"The {'schema' if manual else 'example'} in '{node.name}' can't be read as JSON ({error}). "
            "Write it as plain JSON, without expressions.",
            parameter=parameter,
        ) from None


def object_schema(properties: Object, required: list[str]) -> Object:
    return {
        "type": "object",
        "properties": properties,
        **({"required": required} if required else {}),
        "additionalProperties": False,
    }


def from_example(value: Any, all_required: bool) -> Object:
    """The schema that such values have, as it is offered."""
    return as_offered(_describe([value], all_required))


def _describe(samples: list[Any], all_required: bool) -> Object:
    """A schema for `samples`, which are all the values that the example has at one path."""
    types = list(dict.fromkeys(map(_type_of, samples)))
    if types == ["array"]:
        entries = [entry for sample in samples for entry in sample]
        alike = len(set(map(_type_of, entries))) == 1
        if alike and isinstance(entries[0], list):
            entries = [[]]  # n8n doesn't look into a list within a list.
        items = _describe(entries, all_required) if alike else {"oneOf": []} if entries else {}
        if alike and isinstance(entries[0], dict) and not all_required:
            seen = Counter(key for entry in entries for key in entry)
            items["required"] = [key for key, count in seen.items() if count > 1]
        return {"type": "array", "items": items}
    if types == ["object"]:
        keys = list(dict.fromkeys(key for sample in samples for key in sample))
        return {
            "type": "object",
            "properties": {
                key: _describe([sample[key] for sample in samples if key in sample], all_required)
                for key in keys
            },
            "required": keys if all_required else [],
        }
    return {"type": types[0] if len(types) == 1 else types}


def _type_of(value: Any) -> str:
    names = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}
    return names.get(type(value), "number")


def as_offered(json_schema: Any) -> Object:
    """What is left of a schema after n8n has made a validator of it, and a schema of that.

    Objects are closed unless they say otherwise, and titles, examples and references are lost.
    """
    if not isinstance(json_schema, dict):
        return {} if json_schema else {"not": {}}
    offered = _constraints(json_schema)
    if json_schema.get("description"):
        offered["description"] = json_schema["description"]
    if "default" in json_schema:
        offered["default"] = json_schema["default"]
    return offered


def _constraints(schema: Object) -> Object:
    kind = schema.get("type")
    if schema.get("nullable") is True:
        inner = _constraints({**schema, "nullable": False})
        return {"type": [inner["type"], "null"]} if _is_bare(inner) else {"anyOf": [inner, {"type": "null"}]}
    if kind == "object":
        return _object(schema)
    if kind == "array":
        return _array(schema)
    for keyword in ("anyOf", "allOf", "oneOf"):
        if keyword in schema:
            return _combined(keyword, list_at(schema, keyword))
    if "enum" in schema or "const" in schema:
        return _choice(list_at(schema, "enum") if "enum" in schema else [schema["const"]])
    if isinstance(kind, list):
        return _union([{**schema, "type": each} for each in kind])
    if kind == "string":
        return _string(schema)
    if kind in ("number", "integer"):
        return _number(schema)
    return {"type": kind} if kind in _PLAIN_TYPES else {}


def _object(schema: Object) -> Object:
    others = schema.get("additionalProperties")
    if not isinstance(schema.get("properties"), dict):
        return {"type": "object", "additionalProperties": {} if others is None else as_offered(others)}
    properties = {name: as_offered(each) for name, each in schema["properties"].items()}
    named = schema.get("required")
    if not isinstance(named, list):
        named = [name for name in properties if object_at(schema, "properties", name).get("required") is True]
    # What has a default, or may be anything, may also be missing.
    required = [
        name
        for name, each in properties.items()
        if name in named
        and "default" not in each
        and (each.keys() - {"description"} or "oneOf" in object_at(schema, "properties", name))
    ]
    offered = object_schema(properties, required)
    if others is not None and others is not False:
        offered["additionalProperties"] = as_offered(others)
    return offered


def _array(schema: Object) -> Object:
    items = schema.get("items")
    if isinstance(items, list):
        size = len(items)
        return {"type": "array", "minItems": size, "maxItems": size, "items": list(map(as_offered, items))}
    entry = as_offered(items) if items else {}
    typed = entry or "oneOf" in object_at(items)
    return {"type": "array", **({"items": entry} if typed else {}), **_only(schema, "minItems", "maxItems")}


def _string(schema: Object) -> Object:
    offered = {"type": "string", **_only(schema, "pattern", "minLength", "maxLength")}
    if schema.get("format") in _FORMATS:
        offered["format"] = schema["format"]
    if schema.get("format") == "binary" or "contentEncoding" in schema:
        offered["contentEncoding"] = "base64"
    return offered


def _number(schema: Object) -> Object:
    whole = schema["type"] == "integer" or schema.get("format") == "int64" or schema.get("multipleOf") == 1
    offered: Object = {"type": "integer" if whole else "number"}
    if schema.get("multipleOf", 1) != 1:
        offered["multipleOf"] = schema["multipleOf"]
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if _type_of(schema.get(bound)) == "number":
            offered[exclusive if schema.get(exclusive) is True else bound] = schema[bound]
        elif _type_of(schema.get(exclusive)) == "number":
            offered[exclusive] = schema[exclusive]
    return offered


def _choice(values: list[Any]) -> Object:
    if not values:
        return {"not": {}}
    types = list(dict.fromkeys(map(_type_of, values)))
    if len(values) == 1:
        return {"type": types[0]} if values[0] is None else {"type": types[0], "const": values[0]}
    return {"type": types[0] if len(types) == 1 else types, "enum": values}


def _combined(keyword: str, options: list[Any]) -> Object:
    if len(options) == 1:
        return as_offered(options[0])
    if keyword == "oneOf" or not options:
        return {}
    if keyword == "anyOf":
        return _union(options)
    parts = list(map(as_offered, options))
    for part in parts:
        if part.get("additionalProperties") is False:
            del part["additionalProperties"]
    return {"allOf": parts}


def _union(options: list[Any]) -> Object:
    offered = list(map(as_offered, options))
    if offered and all(map(_is_bare, offered)):
        types = list(dict.fromkeys(each["type"] for each in offered))
        return {"type": types[0] if len(types) == 1 else types}
    if offered and all("const" in each and "default" not in each for each in offered):
        return _choice([each["const"] for each in offered])
    return {"anyOf": [each for each in offered if each]} if any(offered) else {}


def _is_bare(offered: Object) -> bool:
    """Whether the schema is a plain type without constraints. As in n8n, `integer` counts as a constrained number."""
    plain = offered.get("type") in ("string", "number", "boolean", "null")
    return plain and offered.keys() <= {"type", "description"}


def _only(schema: Object, *keywords: str) -> Object:
    return {keyword: schema[keyword] for keyword in keywords if keyword in schema}
