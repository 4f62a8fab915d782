"""Pairs an agent's tool runs with the requests that caused them, and makes one call of each pair.

A tool run has the exact arguments and the outcome, but no call id, item or round. Those are in the frame
for the last round, and in the following prompts for the others, where the arguments are damaged.
"""

import json
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from tembory_nodes.messages.parts import without
from tembory_nodes.n8n.executions.prompts import Exchange, Messages
from tembory_nodes.n8n.executions.recording import MODEL, TOOL, Invocation, RecordedRun
from tembory_nodes.n8n.frames import (
    ToolRequest,
    from_action,
    from_step,
    outcome_of_run,
    tool_name,
    toolkit_name,
    without_toolkit_name,
)
from tembory_nodes.n8n.offers import is_named_by_parameter
from tembory_nodes.n8n.shapes import Object, index_at, object_at, objects_at, text_at
from tembory_nodes.n8n.workflow import Workflow

_FIELDS_OF_N8N = ("id", "tool", "type", "log")


@dataclass(frozen=True)
class Pair:
    """A request and the run that it caused. If one is missing, the recording is incomplete or the call did not run."""

    item: int | None
    request: ToolRequest | None
    run: RecordedRun | None
    exact: bool = False
    """The request has the model's arguments, undamaged."""


Round = list[Pair]


def find_rounds(invocation: Invocation, exchanges: list[Exchange], messages: Messages) -> Iterator[Round]:
    return (_framed_rounds if invocation.frame else _inline_rounds)(invocation, exchanges, messages)


def _framed_rounds(invocation: Invocation, exchanges: list[Exchange], messages: Messages) -> Iterator[Round]:
    """Agent 3: a round holds the calls of all items."""
    runs = {(run.node, run.index): run for run in invocation.runs_on(TOOL)}
    last: Round = []
    for entry in objects_at(invocation.frame, "actions"):
        request = from_action(object_at(entry, "action"))
        run = runs.pop((text_at(entry, "nodeName") or "", index_at(entry, "runIndex") or 0), None)
        last.append(Pair(request.item, request, run, exact=True))

    alone = len(messages) == 1
    steps = [from_step(step) for step in objects_at(invocation.frame, "metadata", "previousRequests")]
    from_frame = alone and bool(steps)
    shown = {} if from_frame else _newly_shown(exchanges, messages)
    for tools_after, group in _tool_groups(invocation):
        group = [run for run in group if (run.node, run.index) in runs]
        if from_frame:
            pairs, unpaired = _pair_with_leading(steps, group)
        else:
            pairs, unpaired = _pair(shown.get(tools_after, []), group)
        yield [pair for pair in pairs if pair.run] + [
            Pair(0 if alone else None, None, run) for run in unpaired
        ]
    yield last


def _tool_groups(invocation: Invocation) -> Iterator[tuple[int, list[RecordedRun]]]:
    """Each unbroken group of tool runs, with the count of tools that had run at its end."""
    logged = bool(invocation.runs_on(MODEL))
    group: list[RecordedRun] = []
    count = 0
    for port, run in invocation.steps:
        # If the model logs no runs, a new round shows only by the gap that the agent's unsaved pass leaves.
        if group and (port != TOOL or (not logged and run.order > group[-1].order + 1)):
            yield count, group
            group = []
        if port == TOOL:
            group.append(run)
            count += 1
    if group:
        yield count, group


def _newly_shown(exchanges: list[Exchange], messages: Messages) -> dict[int, list[ToolRequest]]:
    """For each pass, the calls in its prompts that no earlier pass showed. Older calls may be another item's."""
    shown: dict[int, list[ToolRequest]] = {}
    earlier: Counter[str] = Counter()
    this_pass: Counter[str] = Counter()
    asked: set[int] = set()
    for exchange in exchanges:
        if exchange.tools_before not in shown:
            earlier, asked = earlier | this_pass, set()
        new = shown.setdefault(exchange.tools_before, [])
        if exchange.item in asked:
            continue
        asked.add(exchange.item)
        counts: Counter[str] = Counter()
        for line in exchange.prompt.requests(messages[exchange.item]):
            for request in line:
                counts[key := _canonical([request.id, request.name, request.arguments])] += 1
                this_pass[key] = max(this_pass[key], counts[key])
                if counts[key] > earlier[key]:
                    new.append(replace(request, item=exchange.item))
    return {tools: sorted(requests, key=lambda request: request.item) for tools, requests in shown.items()}


def _pair_with_leading(steps: list[ToolRequest], runs: list[RecordedRun]) -> tuple[Round, list[RecordedRun]]:
    """Pair the runs with requests from the front of `steps`, and remove those. n8n omits a step whose id is reused."""
    pairs, _ = _pair(steps[: len(runs)], runs, _EXACTLY)
    taken = next((position for position, pair in enumerate(pairs) if not pair.run), len(pairs))
    pairs, unpaired = _pair(steps[:taken], runs, _EXACTLY)
    del steps[:taken]
    return pairs, unpaired


def _inline_rounds(invocation: Invocation, exchanges: list[Exchange], messages: Messages) -> Iterator[Round]:
    """Agent 1 and 2: an item's next prompt ends in the round that just ran, with true arguments."""
    runs = invocation.runs_on(TOOL)
    asked_at: dict[int, Exchange] = {}
    lines_seen: Counter[int] = Counter()
    paired: set[RecordedRun] = set()
    rounds: list[tuple[int, Round]] = []
    for exchange in exchanges:
        lines = exchange.prompt.requests(messages[exchange.item])
        if (asking := asked_at.get(exchange.item)) and len(lines) > lines_seen[exchange.item]:
            requests = [replace(request, item=exchange.item) for request in lines[-1]]
            between = [run for run in runs[asking.tools_before : exchange.tools_before] if run not in paired]
            pairs, _ = _pair(requests, between)
            paired.update(pair.run for pair in pairs if pair.run)
            rounds.append((asking.run.order, [replace(pair, exact=True) for pair in pairs]))
        asked_at[exchange.item], lines_seen[exchange.item] = exchange, len(lines)

    # No prompt follows the last round of a stopped agent, and old versions show no calls in prompts.
    askers = {exchange.tools_before: exchange for exchange in exchanges}
    for tools_after, group in _tool_groups(invocation):
        asker = askers.get(tools_after - len(group))
        item = asker.item if asker else 0 if len(messages) == 1 else None
        rounds.append((group[0].order, [Pair(item, None, run) for run in group if run not in paired]))
    yield from (pairs for _, pairs in sorted(rounds, key=lambda entry: entry[0]))


def _canonical(value: Any, *ignored: str) -> str:
    """The value as JSON text for comparing, without the `ignored` fields if it is an object."""
    return json.dumps(without(value, *ignored) if isinstance(value, dict) else value, sort_keys=True)


def _bare_arguments(arguments: Any) -> str:
    """What is left of the arguments after n8n has wrapped them, and added or dropped fields."""
    for wrapper in ("query", "input", "query"):
        if isinstance(arguments, dict) and without(arguments, *_FIELDS_OF_N8N).keys() == {wrapper}:
            arguments = arguments[wrapper]
    return _canonical(arguments, *_FIELDS_OF_N8N)


def _name_of(run: RecordedRun) -> str:
    return toolkit_name(run.node, run.input) or tool_name(run.node)


_Key = Callable[[str, Any], object]
_EXACTLY: tuple[_Key, ...] = (
    lambda name, arguments: (name, _canonical(arguments, "id")),
    lambda name, arguments: (name, _bare_arguments(arguments)),
    # Some tools take their name from a parameter, not from the node.
    lambda name, arguments: _bare_arguments(arguments),
)
_LOOSELY = (*_EXACTLY, lambda name, arguments: name)


def _pair(
    requests: list[ToolRequest], runs: list[RecordedRun], keys: tuple[_Key, ...] = _LOOSELY
) -> tuple[Round, list[RecordedRun]]:
    """The requests in their order, each with its run if it has one, and the runs that are left."""
    # Some versions run a round backwards, but one node's runs are always numbered in the model's order.
    free = dict.fromkeys(sorted(runs, key=lambda run: run.index))
    found: dict[int, RecordedRun] = {}
    for key in keys:
        waiting: dict[object, deque[RecordedRun]] = {}
        for run in free:
            waiting.setdefault(key(_name_of(run), run.input), deque()).append(run)
        for position, request in enumerate(requests):
            if position not in found and (queue := waiting.get(key(request.name, request.arguments))):
                found[position] = queue.popleft()
                del free[found[position]]
    pairs = [Pair(request.item, request, found.get(position)) for position, request in enumerate(requests)]
    return pairs, [run for run in runs if run in free]


def call_fields(pair: Pair, invocation: Invocation, workflow: Workflow) -> Object:
    """The fields of the pair's ToolCall, except its round."""
    request, run, framed = pair.request, pair.run, bool(invocation.frame)
    name = _offered_name(pair, invocation, workflow)
    fields = {"name": name, "id": request.id if request else None}
    if request and pair.exact:
        fields["arguments"] = request.arguments
    elif run:
        fields["arguments"] = without_toolkit_name(name, run.input) if framed else _unwrapped(run, workflow)
    if run:
        return {**fields, **outcome_of_run(run.fields, framed=framed)}
    # The agent refused the call itself, for an unknown tool or bad arguments, and told the model why.
    return {**fields, "error": request.observation} if request and request.observation else fields


def _offered_name(pair: Pair, invocation: Invocation, workflow: Workflow) -> str:
    if pair.run is None or (pair.request and not invocation.frame):
        return pair.request.name if pair.request else ""
    if name := toolkit_name(pair.run.node, pair.run.input):
        return name
    node = workflow.nodes.get(pair.run.node)
    if node and is_named_by_parameter(node) and text_at(node.parameters, "name"):
        return str(node.parameters["name"])
    actions = (
        entry for entry in objects_at(invocation.frame, "actions") if entry.get("nodeName") == pair.run.node
    )
    offered = next((text_at(entry, "action", "metadata", "toolName") for entry in actions), None)
    return offered or tool_name(pair.run.node)


def _unwrapped(run: RecordedRun, workflow: Workflow) -> Any:
    """Before Agent 3, the tools of n8n's LangChain package log their input under `query`."""
    node = workflow.nodes.get(run.node)
    if run.input.keys() != {"query"}:
        return run.input
    query = run.input["query"]
    if isinstance(query, dict) and (node is None or node.type.startswith("tool")):
        return query
    return {"input": query} if node and node.type.startswith("tool") else run.input
