"""The structured and the auto-fixing output parser: the answer is JSON of a given shape."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from tembory_nodes.chat.json_schemas import violations
from tembory_nodes.contract.errors import InvalidInput, ModelError
from tembory_nodes.contract.values import compact, json_or
from tembory_nodes.engines.n8n.item import AgentInput
from tembory_nodes.engines.n8n.models import model_of
from tembory_nodes.engines.n8n.parts import AgentParts, plugin_for
from tembory_nodes.messages.replies import parse_reply
from tembory_nodes.messages.types import ChatModel, ToolSpec
from tembory_nodes.n8n.expressions import is_expression
from tembory_nodes.n8n.schemas import DRAFT, as_offered, from_example
from tembory_nodes.n8n.shapes import Object, object_at, text_at
from tembory_nodes.n8n.workflow import WorkflowNode

FINAL_TOOL = "format_final_json_response"
INSTRUCTION = f"Give your final answer only by calling the tool `{FINAL_TOOL}`, once you need no other tool."
_DESCRIPTION = "Delivers your final answer in the required shape, and ends your turn. Call it last."
_FIX = (
    "{instructions}\n\nThis answer does not fit:\n{completion}\n\nWhat is wrong:\n{error}\n\n"
    "Reply with the corrected JSON alone."
)
_PLACEHOLDER = re.compile(r"\{(instructions|completion|error)\}")
# The editor's initial example. An export omits it, like any other default.
_UNTOUCHED = {"state": "", "cities": [""]}


@dataclass(frozen=True)
class OutputParser:
    schema: Object
    """The schema of `{"output": answer}`."""
    fixer: ChatModel | None
    fix_prompt: str

    @classmethod
    def of(cls, parts: AgentParts, given: AgentInput) -> Self | None:
        if (node := parts.parser) is None:
            return None
        if plugin := plugin_for(node):
            answer = plugin(given.sub_node(node))
        else:
            name = _schema_parameter(node)
            written = node.parameters.get(name)
            answer = _schema_in(
                node, None if written is None else given.resolved(node, **{name: written}).get(name, "")
            )
        schema = {
            "type": "object",
            "properties": {"output": answer},
            **({"required": ["output"]} if node.version >= 1.3 else {}),
            "additionalProperties": False,
            "$schema": DRAFT,
        }
        fixer, model = parts.fixer or (node, None)
        prompt = text_at(fixer.parameters, "prompt") or text_at(fixer.parameters, "options", "prompt")
        prompt = text_at(given.resolved(fixer, prompt=prompt), "prompt")
        return cls(schema, model_of(model, given) if model else None, prompt or _FIX)

    @property
    def tool(self) -> ToolSpec:
        return ToolSpec(FINAL_TOOL, _DESCRIPTION, self.schema)

    def parse(self, said: str, ask: Callable[[ChatModel, str], str]) -> Object:
        """Read `{"output": answer}` from the final tool's arguments or a reply. The fixing model gets one
        attempt.
        """
        found, problems = self._read(said)
        if problems and self.fixer:
            fields = {
                "instructions": f"Answer with JSON that is valid for this JSON Schema:\n{compact(self.schema)}",
                "completion": said,
                "error": "\n".join(problems),
            }
            found, problems = self._read(
                ask(self.fixer, _PLACEHOLDER.sub(lambda name: fields[name[1]], self.fix_prompt))
            )
        if problems:
            remedy = "use another model" if self.fixer else "turn on Auto-Fix Format"
            raise ModelError(
                f"The model's output doesn't fit the required format ({problems[0][:200]}). "
                f"Loosen the parser's schema, or {remedy}.",
                code="schema_mismatch",
                problems=problems,
            )
        return found

    def _read(self, text: str) -> tuple[Object, list[str]]:
        whole = json_or(..., text)
        problems: list[str] = []
        for value in parse_reply(text).json if whole is ... else [whole]:
            # Models also send the answer without the `output` around it.
            for wrapped in (
                [value, {"output": value}] if "output" in object_at(value) else [{"output": value}]
            ):
                found = fitted(wrapped, self.schema)
                if not (wrong := violations(found, self.schema)):
                    is_doubled = object_at(found, "output").keys() == {"output"}
                    return found["output"] if is_doubled else found, []
                problems = problems or wrong
        return {}, problems or ["$: the reply holds no valid JSON"]


def fitted(value: Any, schema: Any) -> Any:
    """The value as n8n's validation leaves it: with the schema's defaults, and without fields that it
    forbids.
    """
    if isinstance(value, list):
        return [fitted(entry, object_at(schema, "items")) for entry in value]
    if not isinstance(value, dict) or "properties" not in object_at(schema):
        return value
    rules, is_closed = object_at(schema, "properties"), schema.get("additionalProperties") is False
    defaults = {name: rule["default"] for name, rule in rules.items() if "default" in object_at(rule)}
    kept = {
        name: fitted(child, rules.get(name))
        for name, child in value.items()
        if name in rules or not is_closed
    }
    return kept | {name: default for name, default in defaults.items() if name not in kept}


def parser_lack(node: WorkflowNode) -> str | None:
    if plugin_for(node):
        return None
    if node.type == "outputParserAutofixing":
        return "No parser is attached to it. Attach a Structured Output Parser."
    if node.type != "outputParserStructured":
        return f"A {node.type} node does not run here. Use the Structured Output Parser."
    written = node.parameters.get(_schema_parameter(node))
    try:
        if not (is_expression(written) and "{{" in str(written)):
            _schema_in(node, written.removeprefix("=") if isinstance(written, str) else written)
    except InvalidInput as error:
        return str(error)
    return None


def _schema_parameter(node: WorkflowNode) -> str:
    if node.version <= 1.1:
        return "jsonSchema"
    return "inputSchema" if node.parameters.get("schemaType") == "manual" else "jsonSchemaExample"


def _schema_in(node: WorkflowNode, written: Any) -> Object:
    is_example = _schema_parameter(node) == "jsonSchemaExample"
    if written is None:
        return from_example(_UNTOUCHED, all_required=is_example and node.version >= 1.3)
    value = json_or(..., written) if isinstance(written, str) else written
    if value is ... or not (is_example or isinstance(value, dict)):
        raise InvalidInput(
            f"The parser's {'example' if is_example else 'schema'} is no valid JSON. Mend it in the workflow."
        )
    return from_example(value, all_required=node.version >= 1.3) if is_example else as_offered(value)
