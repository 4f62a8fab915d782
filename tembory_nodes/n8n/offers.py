"""How n8n offers a tool node to the model: its name, its description and the schema of its arguments."""

import re

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.messages.types import ToolSpec
from tembory_nodes.n8n.frames import tool_name
from tembory_nodes.n8n.from_ai import arguments_schema
from tembory_nodes.n8n.http_nodes import parameters_in_use, placeholders_of
from tembory_nodes.n8n.kinds.operations import chosen_operation
from tembory_nodes.n8n.schemas import DRAFT, object_schema, schema_of
from tembory_nodes.n8n.shapes import Object, list_at, text_at
from tembory_nodes.n8n.workflow import WorkflowNode

_FIXED_NAMES = {"toolSerpApi": "search", "toolWolframAlpha": "wolfram_alpha", "toolSearXng": "searxng-search"}
_NAMED_BY_PARAMETER_UNTIL = {"toolCode": 1.1, "toolWorkflow": 2.1, "toolVectorStore": 1}
# For the tools that take one text. n8n's own descriptions are prompts, so these are in our words.
_DESCRIPTIONS = {
    "toolCalculator": "Works out a mathematical expression, such as (2 + 3) * sqrt(16). Give only the expression.",
    "toolThink": "Notes down a thought. It looks nothing up and changes nothing, so use it to reason in steps.",
    "toolSerpApi": "Searches the web, also for recent events. Give a search query.",
    "toolSearXng": "Searches the web, also for recent events. Give a search query.",
    "toolWikipedia": "Looks a subject up in Wikipedia. Give a search query.",
    "toolWolframAlpha": "Asks Wolfram Alpha about mathematics, science or everyday facts. Give a question.",
    "code": "",
}
_USUAL_LABELS = {
    "agentTool": "AI Agent that can call other tools",
    "httpRequestTool": "Makes an HTTP request and returns the response data",
}


def is_named_by_parameter(node: WorkflowNode) -> bool:
    """Early versions of some tools are offered under their `name` parameter."""
    return node.version <= _NAMED_BY_PARAMETER_UNTIL.get(node.type, 0)


def name_of(node: WorkflowNode) -> str:
    """The name under which the tool is offered. For an MCP client, this is the prefix of its tools' names."""
    if node.type == "toolThink" and node.version == 1:
        return "thinking_tool"
    given = None
    if is_named_by_parameter(node):
        given = text_at(node.parameters, "name")
    elif _is_vector_store(node) and node.version < 1.3:
        given = text_at(node.parameters, "toolName")
    if given and not given.startswith("="):
        return given
    return _FIXED_NAMES.get(node.type) or tool_name((given or "").removeprefix("=") or node.name)


def offer_of(node: WorkflowNode) -> ToolSpec:
    """Nothing is evaluated, so the description may still be an expression. Raises InvalidInput."""
    try:
        schema = _schema(node) or object_schema({"input": {"type": "string"}}, [])
    except InvalidInput as error:
        raise InvalidInput(f"The tool '{node.name}' can't be offered. {error}", node=node.name) from None
    return ToolSpec(name_of(node), _description(node), {**schema, "$schema": DRAFT})


def takes_text(node: WorkflowNode) -> bool:
    """Whether the tool has no arguments of its own, and so takes one optional text, `input`."""
    return _schema(node) is None


def _is_vector_store(node: WorkflowNode) -> bool:
    return node.type.startswith("vectorStore")


def _schema(node: WorkflowNode) -> Object | None:
    parameters = node.parameters
    if node.type == "toolCode" or (node.type == "toolWorkflow" and node.version < 2):
        if not parameters.get("specifyInputSchema"):
            return None
        return schema_of(node, all_required=node.type == "toolCode" and node.version >= 1.3)
    if node.type == "toolWorkflow":
        if not list_at(parameters, "workflowInputs", "schema"):
            return None
        schema = arguments_schema(parameters, strict=False)
        return schema if schema["properties"] else None
    if node.type == "toolHttpRequest":
        return _placeholders_schema(parameters) if node.version >= 1.1 else None
    if node.type in _DESCRIPTIONS or node.type == "toolVectorStore":
        return None
    if _is_vector_store(node):
        return arguments_schema([parameters, "$fromAI('input', 'What to search for')"], strict=False)
    return arguments_schema(parameters_in_use(parameters) if node.type == "httpRequestTool" else parameters)


def _placeholders_schema(parameters: Object) -> Object:
    placeholders = placeholders_of(parameters)
    properties: Object = {}
    for name, _, kind, description in placeholders:
        schema: Object = {"type": kind if kind in ("number", "boolean") else "string"}
        if kind == "json":
            schema = {"type": "object", "additionalProperties": {}}
        properties[name] = {**schema, "description": description} if description else schema
    return object_schema(properties, [each.name for each in placeholders if each.required])


def _description(node: WorkflowNode) -> str:
    parameters = node.parameters
    if node.type in _DESCRIPTIONS or node.type in ("toolCode", "toolWorkflow"):
        given = text_at(parameters, "description")
        return _DESCRIPTIONS.get(node.type, "") if given is None else given
    if node.type == "toolVectorStore":
        about = text_at(parameters, "description") or ""
        mark = "=" if about.startswith("=") else ""
        return f"{mark}Answers a whole question from {name_of(node)}, which holds: {about.removeprefix('=')}"
    given = text_at(parameters, "toolDescription") or ""
    if node.type == "toolHttpRequest":
        return given + (_placeholders_help(parameters) if node.version < 1.1 else "")
    if _is_vector_store(node):
        return given
    if given.strip() and parameters.get("descriptionType") != "auto":
        return given
    return _USUAL_LABELS.get(node.type) or _label(node)


def _placeholders_help(parameters: Object) -> str:
    lines = [
        f"\n- {name} ({kind or 'string'}, {'required' if required else 'optional'}) {description}".rstrip()
        for name, required, kind, description in placeholders_of(parameters)
    ]
    return "\nGive the input as a JSON object with these keys:" + "".join(lines) if lines else ""


def _label(node: WorkflowNode) -> str:
    """Such as `Gmail: send message`. n8n has a label of its own for each operation."""
    app = _in_words(node.type.removesuffix("Tool")).title()
    resource, operation = chosen_operation(node)
    return f"{app}: {_in_words(f'{operation} {resource}').strip()}" if operation else f"{app}: {node.name}"


def _in_words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).replace("|", " or ").lower()
