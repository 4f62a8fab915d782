"""What n8n says of a tool call, in a live frame and in a recording alike."""

import re
from dataclasses import dataclass
from typing import Any

from tembory_nodes.contract.values import as_text, at_path, json_or
from tembory_nodes.n8n.frames.shapes import Object, index_at, object_at, objects_at, text_at

# Some tools catch their own exception, and succeed with a text like this.
_CAUGHT = re.compile(r"(?:HTTP \d{3} )?There was an error: |Error during node execution: ")


@dataclass(frozen=True)
class ToolRequest:
    """A call as the model asked for it."""

    name: str
    arguments: Any
    id: str | None
    item: int = 0
    observation: str | None = None
    """The text that the model got back."""


def tool_name(node: str) -> str:
    """The name under which n8n offers a node to the model."""
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", node)
    return name if len(name) <= 64 else name[:64].rstrip("_-")


def toolkit_name(node: str, arguments: Any) -> str | None:
    """A toolkit, such as an MCP client, offers `<node>_<tool>` and adds that name to the arguments."""
    name = text_at(arguments, "tool")
    return name if name and name.startswith(f"{tool_name(node)}_") else None


def without_toolkit_name(name: str, arguments: Any) -> Any:
    return without(arguments, "tool") if text_at(arguments, "tool") == name else arguments


def without(arguments: Any, *names: str) -> Any:
    if not isinstance(arguments, dict):
        return arguments
    return {name: value for name, value in arguments.items() if name not in names}


def from_action(action: Object) -> ToolRequest:
    """An action of the latest round. Its arguments are exact."""
    node, arguments = text_at(action, "nodeName") or "", action.get("input", {})
    name = text_at(action, "metadata", "toolName") or toolkit_name(node, arguments) or tool_name(node)
    item = index_at(action, "metadata", "itemIndex") or 0
    return ToolRequest(name, without_toolkit_name(name, arguments), text_at(action, "id"), item)


def from_step(step: Object) -> ToolRequest:
    """An entry of `previousRequests`. n8n has overwritten any argument named `id` with the call id."""
    action = object_at(step, "action")
    name, call_id = text_at(action, "tool") or "", text_at(action, "toolCallId")
    # toolInput has also lost `type` and `log`, which the logged message keeps.
    logged = objects_at(action, "messageLog", 0, "kwargs", "tool_calls")
    arguments = next((call.get("args") for call in logged if call.get("id") == call_id), None)
    arguments = action.get("toolInput", {}) if arguments is None else arguments
    if at_path(arguments, "id") == call_id:
        arguments = without(arguments, "id")
    return ToolRequest(name, without_toolkit_name(name, arguments), call_id, 0, text_at(step, "observation"))


def error_of(run: Object) -> str | None:
    if not run.get("error") and run.get("executionStatus") != "error":
        return None
    return text_at(run, "error", "message") or text_at(run, "error") or "The node failed."


def outcome_of_run(run: Object, *, framed: bool = True) -> Object:
    """A ToolCall's `result` or `error`, or neither if the tool never finished.

    The result is what the model got: the list of output items, or before Agent 3 the bare response.
    """
    if error := error_of(run):
        return {"error": error}
    if not isinstance(at_path(run, "data", "ai_tool"), list):
        return {}
    result: Any = [item.get("json") for item in objects_at(run, "data", "ai_tool", 0)]
    if not framed and len(result) == 1 and "response" in object_at(result, 0):
        result = result[0]["response"]
    return _unless_caught(result)


def outcome_of_observation(observation: str | None) -> Object:
    if observation is None:
        return {}
    result = json_or(observation, observation)
    if isinstance(result, list) and len(result) == 1 and object_at(result, 0).keys() == {"error"}:
        return {"error": as_text(result[0]["error"])} if result[0]["error"] else {"result": result}
    return _unless_caught(result)


def _unless_caught(result: Any) -> Object:
    text = text_at(result) or text_at(result, 0, "response") or ""
    return {"error": text} if _CAUGHT.match(text) else {"result": result}
