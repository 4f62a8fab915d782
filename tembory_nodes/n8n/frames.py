"""Reads tool calls from the frames that Agent 3 exchanges with n8n's engine, live or in a recording.

The agent returns a request for tools, the engine runs them, and the agent's next pass receives their
responses. A frame holds the latest round exactly, for all items, and a damaged list of one item's earlier
rounds. So the list of all passes gives more than the last frame does.
"""

import re
from dataclasses import dataclass, field
from typing import Any

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.secrets import hide_secrets
from tembory_nodes.contract.turns import ToolCall
from tembory_nodes.contract.values import as_text, at_path, json_or
from tembory_nodes.messages.codecs import read_messages
from tembory_nodes.messages.parts import without
from tembory_nodes.messages.turns import turns_from
from tembory_nodes.n8n.results import CAUGHT
from tembory_nodes.n8n.shapes import (
    Object,
    by_input_item,
    index_at,
    list_at,
    object_at,
    objects_at,
    text_at,
)

_PASS_ALL = "Pass the list of all the agent's passes to keep them exactly."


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
    if isinstance(arguments, dict) and arguments.get("id") == call_id:
        arguments = without(arguments, "id")
    return ToolRequest(name, without_toolkit_name(name, arguments), call_id, 0, text_at(step, "observation"))


def error_of(run: Object) -> str | None:
    if not run.get("error") and run.get("executionStatus") != "error":
        return None
    return hide_secrets(text_at(run, "error", "message") or text_at(run, "error") or "The node failed.")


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
        return (
            {"error": hide_secrets(as_text(result[0]["error"]))} if result[0]["error"] else {"result": result}
        )
    return _unless_caught(result)


def _unless_caught(result: Any) -> Object:
    text = text_at(result) or text_at(result, 0, "response") or ""
    return {"error": hide_secrets(text)} if CAUGHT.match(text) else {"result": result}


@dataclass
class Frame:
    calls: list[ToolCall] = field(default_factory=list)
    input: str | None = None
    output: str | None = None
    warnings: list[str] = field(default_factory=list)
    """Sentences that say what the frame lacks."""


def read_frame(
    frame: Any,
    item_index: int = 0,
    *,
    item_count: int | None = None,
    agent: str | None = None,
    run: int | None = None,
    execution: str | None = None,
) -> Frame:
    """One item's tool calls. The frame is left unchanged.

    `frame` is what the agent received, a pass (`{node, runIndex, executionId, received, returned}`), or a
    list of either. Anything else is read as plain messages. Raises InvalidInput if the item doesn't exist,
    or if `agent`, `run` and `execution` don't single out one run's passes.
    """
    _check_item(item_index, item_count)
    passes = [_as_pass(entry) for entry in (frame if isinstance(frame, list) else [frame])]
    if not passes or not all(passes):
        return _from_messages(frame)
    passes = _of_one_run(passes, {"node": agent, "runIndex": run, "executionId": execution})
    outputs = by_input_item(objects_at(passes[-1], "returned", 0))
    if item_count is None and outputs:
        _check_item(item_index, max(outputs) + 1)
    batch = (
        (item_count or 0) > 1 or item_index > 0 or len(outputs) > 1 or any(map(_names_other_items, passes))
    )

    output = at_path(outputs.get(item_index), "output")
    read = Frame(output=None if output is None else as_text(output))
    _add_earlier_rounds(read, object_at(passes[0], "received", "metadata"), item_index, batch)
    next_round = _add_responses(read, passes, item_index)
    _add_unanswered(read, passes[-1], item_index, next_round)
    return read


def _check_item(index: object, count: int | None) -> None:
    if type(index) is not int or index < 0 or (count is not None and index >= count):
        expected = f"from 0 to {count - 1}" if count else "of 0 or more"
        raise InvalidInput(
            f"The item index must be a whole number {expected}, not {index!r}.", code="invalid_item_index"
        )


def _as_pass(entry: Any) -> Object:
    if isinstance(at_path(entry, "actionResponses"), list):
        entry = {"received": entry}
    first_pass = "returned" in object_at(entry) and entry.get("received") is None and "node" in entry
    responses = at_path(entry, "received", "actionResponses")
    known = isinstance(responses, list) and all(text_at(each, "action", "nodeName") for each in responses)
    return object_at(entry) if known or first_pass else {}


def _of_one_run(passes: list[Object], wanted: dict[str, object]) -> list[Object]:
    for key, value in wanted.items():
        if value is not None:
            passes = [each for each in passes if str(each.get(key, value)) == str(value)]
    runs = sorted({f"{each.get('node')} (run {each.get('runIndex')})" for each in passes})
    if not passes:
        raise InvalidInput("The frame belongs to another agent, run or execution.", code="foreign_frame")
    restarts = sum(not list_at(each, "received", "actionResponses") for each in passes[1:])
    if len(runs) > 1 or restarts or len({str(each.get("executionId")) for each in passes}) > 1:
        raise InvalidInput(
            f"The frame holds the passes of several runs: {', '.join(runs)}. Pass those of one agent's run.",
            code="foreign_frame",
        )
    return passes


def _names_other_items(each: Object) -> bool:
    responses = objects_at(each, "received", "actionResponses")
    items = [from_action(response["action"]).item for response in responses]
    return any(items) or bool(index_at(each, "received", "metadata", "itemIndex"))


def _add_earlier_rounds(read: Frame, metadata: Object, item: int, batch: bool) -> None:
    """The rounds before the first pass that was given."""
    steps = objects_at(metadata, "previousRequests")
    rounds = _round_of(metadata, default=len(steps))
    if not rounds:
        return
    # Every item is shown the same steps and adds its own, so a later item's list can start with another's.
    if (index_at(metadata, "itemIndex") or 0) != item or (item > 0 and rounds > 1):
        read.warnings.append(f"Tool calls of earlier rounds may be missing: this is a batch. {_PASS_ALL}")
        return
    one_each = len(steps) == rounds
    for position, step in enumerate(steps):
        request = from_step(step)
        read.calls.append(
            _call(request, position if one_each else 0, outcome_of_observation(request.observation))
        )
    read.warnings.append(f"n8n drops an argument named id from calls of earlier rounds. {_PASS_ALL}")
    if rounds > 1 and not one_each:
        read.warnings.append(f"The frame doesn't number earlier rounds, so they share round 0. {_PASS_ALL}")
    if rounds > 1 and batch:
        read.warnings.append(f"In a batch, n8n may mix other items' calls into earlier rounds. {_PASS_ALL}")


def _round_of(metadata: Object, default: int) -> int:
    count = index_at(metadata, "iterationCount")
    return count - 1 if count else default


def _add_responses(read: Frame, passes: list[Object], item: int) -> int:
    """Add the calls that have a response, and return the number of the next round."""
    expected = None
    for each in passes:
        responses = objects_at(each, "received", "actionResponses")
        if not responses:
            expected = 0
            continue
        number = _round_of(object_at(each, "received", "metadata"), default=expected or len(read.calls))
        if expected is not None and number < expected:
            raise InvalidInput("The passes repeat or are out of order. Pass each once, oldest first.")
        if expected is not None and number > expected:
            read.warnings.append(f"Tool calls may be missing: the pass for round {expected} was not given.")
        for response in responses:
            if (request := from_action(response["action"])).item == item:
                read.calls.append(_call(request, number, outcome_of_run(object_at(response, "data"))))
        expected = number + 1
    return expected or 0


def _add_unanswered(read: Frame, last: Object, item: int, number: int) -> None:
    for request in map(from_action, objects_at(last, "returned", "actions")):
        if request.item == item:
            read.calls.append(_call(request, number, {}))
            read.warnings.append(f"The frame holds no result for {request.name}.")


def _call(request: ToolRequest, number: int, outcome: Object) -> ToolCall:
    return ToolCall(name=request.name, arguments=request.arguments, id=request.id, round=number, **outcome)


def _from_messages(frame: Any) -> Frame:
    warning = (
        "The frame is not one of n8n's Agent 3, so it was read as plain messages. Tool calls may be missing."
    )
    messages = list_at(frame) or list_at(frame, "messages")
    try:
        turns = turns_from(read_messages(messages)) if messages else []
    except InvalidInput:
        turns = []
    if not turns:
        return Frame(warnings=[warning])
    last = turns[-1]
    return Frame(list(last.tools), last.input or None, last.output or None, [warning])
