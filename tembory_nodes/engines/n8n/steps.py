"""The `intermediateSteps` of an agent's item."""

from tembory_nodes.chat.transcript import Transcript
from tembory_nodes.contract.values import as_text, compact
from tembory_nodes.engines.n8n.parts import MCP_CLIENT, Parts
from tembory_nodes.n8n.offers import name_of
from tembory_nodes.n8n.shapes import Object
from tembory_nodes.n8n.toolsets import mcp_tool_name


def intermediate_steps(transcript: Transcript, parts: Parts) -> list[Object]:
    """The steps in n8n's format. `messageLog` stays empty, because n8n fills it with LangChain's own objects."""
    said = {call.id: message.text for message in transcript.messages for call in message.calls}
    steps = []
    for call in transcript.ran:
        action = {"tool": call.name, "toolInput": call.arguments, "toolCallId": call.id, "messageLog": []}
        if parts.agent.version < 3:
            action["log"] = f'Invoking "{call.name}" with {compact(call.arguments)}\n' + said.get(
                call.id or "", ""
            )
        else:
            action |= {"log": f"Calling {_node_behind(call.name, parts)}", "type": "tool_call"}
        steps.append({"action": action, "observation": call.error or as_text(call.result)})
    return steps


def _node_behind(tool: str, parts: Parts) -> str:
    named = (node for node in parts.tools if name_of(node) == tool)
    servers = (
        node
        for node in parts.tools
        if node.type == MCP_CLIENT and tool.startswith(mcp_tool_name(node.name, ""))
    )
    return next((node.name for node in (*named, *servers)), tool)
