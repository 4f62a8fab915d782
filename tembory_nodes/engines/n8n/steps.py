"""The `intermediateSteps` of an agent's item."""

from collections.abc import Sequence

from tembory_nodes.contract.turns import ToolCall
from tembory_nodes.contract.values import as_text, compact
from tembory_nodes.engines.n8n.parts import Parts
from tembory_nodes.n8n.offers import name_of
from tembory_nodes.n8n.shapes import Object


def intermediate_steps(calls: Sequence[ToolCall], parts: Parts) -> list[Object]:
    """`messageLog` holds LangChain's own objects in n8n, and stays empty here."""
    nodes = {name_of(node): node.name for node in parts.tools}
    steps = []
    for call in calls:
        action = {"tool": call.name, "toolInput": call.arguments, "toolCallId": call.id, "messageLog": []}
        if parts.agent.version < 3:
            action["log"] = f'Invoking "{call.name}" with {compact(call.arguments)}\n'
        else:
            action |= {"log": f"Calling {nodes.get(call.name, call.name)}", "type": "tool_call"}
        steps.append({"action": action, "observation": call.error or as_text(call.result)})
    return steps
