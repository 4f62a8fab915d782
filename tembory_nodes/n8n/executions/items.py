"""The items that an agent received: what each descends from, and which message and conversation it holds."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tembory_nodes.channels import detect_conversation_id, usable_id
from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import as_text, at_path, check_name
from tembory_nodes.n8n.executions.prompts import Exchange
from tembory_nodes.n8n.executions.recording import Invocation, RecordedRun, Recording, find_invocations
from tembory_nodes.n8n.expressions import UNDEFINED, Scope, evaluate, identifier, is_expression, texts_in
from tembory_nodes.n8n.memories import FROM_INPUT, key_template
from tembory_nodes.n8n.shapes import Object, index_at, object_at, objects_at, pairing, text_at
from tembory_nodes.n8n.workflow import WorkflowNode


@dataclass(frozen=True)
class Outlet:
    """One output of one run."""

    run: RecordedRun
    number: int

    @property
    def items(self) -> list[Object]:
        return self.run.items(self.number)


class Lineage:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.agents = {(each.agent, each.index): each for each in find_invocations(recording)}

    def input_of(self, invocation: Invocation) -> Outlet | None:
        run, first = invocation.run, invocation.first
        pending = object_at(invocation.pending, "source", "main", 0)
        source = object_at(run and run.fields, "source", 0) or pending
        if not invocation.frame or first is None:
            return self._named_by(source)
        # After tool rounds the source's output is reset to 0, and its run may not exist.
        previous = self.recording.latest(text_at(source, "previousNode"), before=first.order)
        if previous is None:
            return None
        connected = self.recording.workflow.outputs_between(previous.node, invocation.agent)
        filled = [output for output in previous.filled_outputs() if output in connected or not connected]
        # The first tool run may still name the true output.
        hints = (object_at(run.fields, "metadata", "preservedSourceOverwrite") for _, run in invocation.steps)
        hint = next((hint for hint in hints if hint.get("previousNode") == previous.node), None)
        hinted = index_at(hint, "previousNodeOutput")
        return Outlet(previous, hinted if hinted in filled else filled[0]) if filled else None

    def ancestry(self, step: Outlet | None, index: int) -> Iterator[tuple[RecordedRun, Object]]:
        """An item and its ancestors, nearest first, as far as n8n paired them."""
        for _ in self.recording.runs:
            item = at_path(step.run.fields, "data", "main", step.number, index) if step else None
            if step is None or not isinstance(item, dict):
                return
            yield step.run, item
            paired = pairing(item)
            step, found = self._parent(step.run, paired), index_at(paired, "item")
            if found is None and not (step and len(step.items) == 1):
                return
            index = found or 0

    def _parent(self, run: RecordedRun, paired: Object) -> Outlet | None:
        if (run.node, run.index) in self.agents:
            return self.input_of(self.agents[run.node, run.index])
        source = object_at(run.fields, "source", index_at(paired, "input") or 0)
        return self._named_by(object_at(paired, "sourceOverwrite") or source)

    def _named_by(self, source: Object) -> Outlet | None:
        run = self.recording.run(text_at(source, "previousNode"), index_at(source, "previousNodeRun"))
        return Outlet(run, index_at(source, "previousNodeOutput") or 0) if run else None


@dataclass(frozen=True)
class AgentItem:
    """One input item of an agent. It also resolves `$('Node')` in expressions, as `OtherNodes` describes."""

    lineage: Lineage
    outlet: Outlet | None
    inputs: list[Object]
    index: int
    start: RecordedRun | None
    """The agent's first run."""
    arguments: Object | None
    """For a sub-agent, which works on its parent's item, the arguments that it was called with."""

    @property
    def json(self) -> Object:
        return object_at(self.inputs, self.index, "json")

    @property
    def scope(self) -> Scope:
        recording = self.lineage.recording
        workflow = recording.workflow
        return Scope(
            self.inputs,
            self.index,
            self,
            execution_id=recording.id,
            now=recording.time_of(self.start),
            like_n8n=True,
            timezone=workflow.timezone or "UTC",
            workflow={"id": workflow.id, "name": workflow.name},
            from_ai=self.arguments,
        )

    def items(self, node: str) -> Sequence[Object]:
        run = self.lineage.recording.latest(node, self.start.order if self.start else 0)
        if run is None:
            raise InvalidInput(f"No node named '{node}' ran before the agent.", code="expression_failed")
        return run.items(next(iter(run.filled_outputs()), 0))

    def paired(self, node: str, item: Object) -> Object:
        ancestry = self.lineage.ancestry(self.outlet, self.index)
        ancestor = next((found for run, found in ancestry if run.node == node), None)
        if ancestor is None and len(items := self.items(node)) == 1:
            return items[0]
        if ancestor is None:
            raise InvalidInput(f"The item descends from no item of '{node}'.", code="expression_failed")
        return ancestor

    def trigger_item(self) -> Object:
        """The item that started the execution, or nothing if there were several and the trail is lost."""
        for run, item in self.lineage.ancestry(self.outlet, self.index):
            if not objects_at(run.fields, "source"):
                return object_at(item, "json")
        items = self.lineage.recording.runs[0].items()
        return object_at(items, 0, "json") if len(items) == 1 else {}


def expected_message(agent: WorkflowNode | None, item: AgentItem) -> str | None:
    """What the agent's text parameter gives for the item."""
    if agent is None or agent.parameters.get("promptType") == "auto" or "text" not in agent.parameters:
        return text_at(item.json, "chatInput") if item.arguments is None else None
    try:
        value = evaluate(agent.parameters["text"], item.scope)
    except InvalidInput:
        return None
    return None if value is None or value is UNDEFINED else as_text(value)


def read_message(
    agent: WorkflowNode | None, item: AgentItem, expected: str | None, first: Exchange | None
) -> tuple[str | None, list[str]]:
    """The user's message, with flags for what is uncertain about it.

    The recorded prompt wins over `expected`, because the expression may have given another value when it ran.
    """
    # Agent 1's ReAct, SQL and conversational kinds wrap the message in instructions of their own.
    wrapped = agent is not None and agent.parameters.get("agent", "toolsAgent") != "toolsAgent"
    if first and not (wrapped and expected):
        known = [text for _, text in texts_in([expected, item.arguments or item.json])]
        message, certain = first.prompt.last_message(known, first.memory)
        if expected and not certain and f"\nHuman: {expected}\n" in first.prompt:
            return expected, []
        if message is not None:
            return message, [] if certain else ["input_uncertain"]
    if expected is None and len(texts := [text for _, text in texts_in(item.arguments)]) == 1:
        expected = texts[0]
    return expected, ["input_missing"] if expected is None else []


def find_conversation(
    memory: WorkflowNode | None, item: AgentItem, max_chars: int
) -> tuple[str | None, list[str]]:
    if memory:
        template = key_template(memory)
        with suppress(InvalidInput):
            if key := usable_id(identifier(template, item.scope)):
                fixed = not (is_expression(template) and "{{" in template)
                return check_name(key, "key", max_chars), ["fixed_key"] if fixed else []
        if template != FROM_INPUT or memory.parameters.get("sessionIdType") == "customKey":
            # Don't fall back on the chat's id. The key may also hold a tenant, so the id alone could merge
            # strangers.
            return None, ["key_not_evaluated"]
    elif item.arguments is not None:
        # A sub-agent without a memory starts afresh on every call.
        return None, []
    for source in (item.json, item.trigger_item()):
        with suppress(InvalidInput):
            return check_name(detect_conversation_id(source).id, "key", max_chars), []
    return None, ["no_conversation"]
