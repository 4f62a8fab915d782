"""An item's message and its conversation, which a recording holds only as unevaluated expressions."""

from contextlib import suppress
from dataclasses import dataclass

from tembory_nodes.channels import detect_conversation_id, usable_id
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import as_text, check_name
from tembory_nodes.n8n.executions.lineage import EarlierNodes
from tembory_nodes.n8n.executions.prompts import Exchange
from tembory_nodes.n8n.executions.workflow import WorkflowNode
from tembory_nodes.n8n.expressions.evaluation import Scope, evaluate, identifier, is_expression, texts_in
from tembory_nodes.n8n.frames.shapes import Object, object_at, text_at


@dataclass(frozen=True)
class AgentItem:
    scope: Scope
    earlier: EarlierNodes
    arguments: Object | None = None
    """For a sub-agent, which works on its parent's item, the arguments that it was called with."""

    @property
    def json(self) -> Object:
        return object_at(self.scope.items, self.scope.index, "json")


def expected_message(agent: WorkflowNode | None, item: AgentItem) -> str | None:
    """What the agent's text parameter gives for the item."""
    if agent is None or agent.parameters.get("promptType") == "auto" or "text" not in agent.parameters:
        return text_at(item.json, "chatInput") if item.arguments is None else None
    try:
        value = evaluate(agent.parameters["text"], item.scope)
    except InvalidInput:
        return None
    return None if value is None else as_text(value)


def read_message(
    agent: WorkflowNode | None, item: AgentItem, expected: str | None, first: Exchange | None
) -> tuple[str | None, list[str]]:
    """The prompt has the last word, because an expression may have given something else at the time."""
    # Agent 1's ReAct, SQL and conversational kinds wrap the message in instructions of their own.
    wrapped = agent is not None and agent.parameters.get("agent", "toolsAgent") != "toolsAgent"
    if first and not (wrapped and expected):
        known = [text for _, text in texts_in([expected, item.arguments or item.json])]
        message, certain = first.prompt.last_message(known, first.memory)
        if expected and not certain and f"\nHuman: {expected}\n" in first.prompt.text:
            return expected, []
        if message is not None:
            return message, [] if certain else ["input_uncertain"]
    if expected is None and len(texts := [text for _, text in texts_in(item.arguments)]) == 1:
        expected = texts[0]
    return expected, ["input_missing"] if expected is None else []


def find_conversation(
    memory: WorkflowNode | None, item: AgentItem, max_chars: int
) -> tuple[str | None, list[str]]:
    flags = []
    if memory:
        template = _key_template(memory)
        with suppress(InvalidInput):
            if key := usable_id(identifier(template, item.scope)):
                fixed = not (is_expression(template) and "{{" in template)
                return check_name(key, "key", max_chars), ["fixed_key"] if fixed else []
        if memory.parameters.get("sessionIdType") != "fromInput":
            flags.append("key_not_evaluated")
    elif item.arguments is not None:
        # A sub-agent without a memory starts afresh on every call.
        return None, []
    for source in (item.json, item.earlier.trigger_item()):
        with suppress(InvalidInput):
            return check_name(detect_conversation_id(source).id, "key", max_chars), flags
    return None, [*flags, "no_conversation"]


def _key_template(memory: WorkflowNode) -> str:
    parameters = memory.parameters
    given = text_at(parameters, "sessionKey") or text_at(parameters, "sessionId")
    from_input = parameters.get("sessionIdType") == "fromInput" or given is None
    return "={{ $json.sessionId }}" if from_input else given or ""
