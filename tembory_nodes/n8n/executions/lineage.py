"""The items that an agent received, and the earlier items that they descend from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.values import at_path
from tembory_nodes.n8n.executions.invocations import Invocation
from tembory_nodes.n8n.executions.recording import Recording, Run
from tembory_nodes.n8n.frames.shapes import Object, index_at, object_at, objects_at, pairing, text_at


@dataclass(frozen=True)
class Outlet:
    """One output of one run."""

    run: Run
    number: int

    @property
    def items(self) -> list[Object]:
        return self.run.items(self.number)


class Lineage:
    def __init__(self, recording: Recording, invocations: list[Invocation]) -> None:
        self.recording = recording
        self._agents = {(each.agent, each.index): each for each in invocations}

    def input_of(self, invocation: Invocation) -> Outlet | None:
        run, first = invocation.run, invocation.first
        source = object_at(run and run.fields, "source", 0) or object_at(
            invocation.pending, "source", "main", 0
        )
        if not invocation.frame or first is None:
            return self._named_by(source)
        # After tool rounds the source's output is reset to 0, and its run may not exist.
        previous = self.recording.latest(text_at(source, "previousNode"), before=first.order)
        if previous is None:
            return None
        connected = self.recording.workflow.outputs_between(previous.node, invocation.agent)
        filled = [output for output in previous.filled_outputs() if output in connected or not connected]
        hinted = _hinted_output(invocation, previous.node)
        return Outlet(previous, hinted if hinted in filled else filled[0]) if filled else None

    def ancestry(self, outlet: Outlet, index: int) -> Iterator[tuple[Run, Object]]:
        """An item and its ancestors, nearest first, as far as n8n paired them."""
        step: Outlet | None = outlet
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

    def _parent(self, run: Run, paired: Object) -> Outlet | None:
        if (run.node, run.index) in self._agents:
            return self.input_of(self._agents[run.node, run.index])
        source = object_at(run.fields, "source", index_at(paired, "input") or 0)
        return self._named_by(object_at(paired, "sourceOverwrite") or source)

    def _named_by(self, source: Object) -> Outlet | None:
        run = self.recording.run(text_at(source, "previousNode"), index_at(source, "previousNodeRun"))
        return Outlet(run, index_at(source, "previousNodeOutput") or 0) if run else None


def _hinted_output(invocation: Invocation, node: str) -> int | None:
    """The first tool run may still name the true output."""
    hints = (object_at(run.fields, "metadata", "preservedSourceOverwrite") for _, run in invocation.steps)
    return next(
        (index_at(hint, "previousNodeOutput") for hint in hints if hint.get("previousNode") == node), None
    )


@dataclass(frozen=True)
class EarlierNodes:
    """What `$('Node')` gives in an expression for one input item."""

    lineage: Lineage
    outlet: Outlet | None
    index: int
    before: int

    def items(self, node: str) -> Sequence[Object]:
        run = self.lineage.recording.latest(node, self.before)
        if run is None:
            raise InvalidInput(f"No node named '{node}' ran before the agent.", code="expression_failed")
        return run.items(next(iter(run.filled_outputs()), 0))

    def paired(self, node: str, item: Object) -> Object:
        ancestor = next((found for run, found in self._ancestry() if run.node == node), None)
        if ancestor is None and len(items := self.items(node)) == 1:
            return items[0]
        if ancestor is None:
            raise InvalidInput(f"The item descends from no item of '{node}'.", code="expression_failed")
        return ancestor

    def trigger_item(self) -> Object:
        """The item that started the execution, or nothing if there were several and the trail is lost."""
        for run, item in self._ancestry():
            if not objects_at(run.fields, "source"):
                return object_at(item, "json")
        items = self.lineage.recording.runs[0].items()
        return object_at(items, 0, "json") if len(items) == 1 else {}

    def _ancestry(self) -> Iterator[tuple[Run, Object]]:
        return self.lineage.ancestry(self.outlet, self.index) if self.outlet else iter(())
