"""The spans of tool calls. A call passes several layers on its way to the guard, and they share one span."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from tembory_nodes.telemetry.content import capture_value
from tembory_nodes.telemetry.metrics import DECISIONS, ERROR, OTHER, OUTCOMES, TOOLS
from tembory_nodes.telemetry.spans import (
    OPERATION,
    UNTRACED,
    Work,
    as_name,
    current_work,
    id_attribute,
    is_on,
    is_traced_by_another,
    record,
)
from tembory_nodes.telemetry.turns import TurnTrace, inside

_NAME, _DECISION = "gen_ai.tool.name", "tembory.guard.decision"


class ToolSpan(Work):
    tool = ""
    """The name under which the guard will be asked."""

    def decided(self, status: str) -> None:
        self.attributes[_DECISION] = "allowed" if status == "claimed" else status
        record(DECISIONS, 1, self.attributes)

    def returned(self, result: Any, is_error: bool = False) -> None:
        capture_value(self, "result", self.tool, result)
        if is_error and self.attributes.get(_DECISION, "allowed") in ("allowed", "approved"):
            self.fail("tool_error")

    def reported(self, verdict: str, result: Any, error: str | None) -> None:
        self.attributes["tembory.tool.outcome"] = verdict
        record(OUTCOMES, 1, self.attributes)
        self.returned(error if result is None else result, verdict != "succeeded")

    def fail(self, error: BaseException | str | int) -> None:
        """Record the failure. An exception's class replaces the vague `tool_error` that its report set earlier."""
        if self.attributes.get(ERROR) == "tool_error":
            del self.attributes[ERROR]
        super().fail(error)


def tool_call(
    trace: TurnTrace | None,
    name: str | None,
    arguments: Any,
    call_id: str | None = None,
    *,
    guarded_as: str | None = None,
    not_started: tuple[type[BaseException], ...] = (),
    runs_here: bool = True,
) -> AbstractContextManager[ToolSpan | None]:
    """A call's span. `name` is None for an unknown tool. Without `runs_here`, the span covers only the decision."""
    if not is_on():
        return UNTRACED
    if (outer := _under_way(name)) and _DECISION not in outer.attributes:
        outer.tool = guarded_as or outer.tool
        return nullcontext(outer)
    attributes = {OPERATION: "execute_tool", _NAME: _shown(trace, name), "gen_ai.tool.type": "function"}
    attributes |= id_attribute("gen_ai.tool.call.id", call_id)

    @contextmanager
    def calling() -> Iterator[ToolSpan]:
        borrows = is_traced_by_another("execute_tool", **{_NAME: str(name)})
        with nullcontext() if borrows else inside(trace):
            metric = TOOLS if runs_here else None
            span = ToolSpan(f"execute_tool {attributes[_NAME]}", metric, attributes, borrows=borrows)
            span.tool = guarded_as or name or OTHER
            span.attributes["tembory.tool.runs_here"] = runs_here
            capture_value(span, "arguments", span.tool, arguments)
            with span.running(not_started):
                yield span

    return calling()


def tool_report(trace: TurnTrace | None, name: str) -> AbstractContextManager[ToolSpan | None]:
    """The span for a report: the call's own, or a new one if the tool ran elsewhere or outlasted its call."""
    if not is_on():
        return UNTRACED
    if outer := _under_way(name):
        return nullcontext(outer)

    @contextmanager
    def reporting() -> Iterator[ToolSpan]:
        with inside(trace), ToolSpan("tembory.report", None, {_NAME: _shown(trace, name)}).running() as span:
            span.tool = name
            yield span

    return reporting()


def tool_failed(error: BaseException) -> None:
    """Mark the current tool call as failed, for an exception that is caught and becomes its answer."""
    if isinstance(work := current_work.get(), ToolSpan):
        work.fail(error)


def _under_way(name: str | None) -> ToolSpan | None:
    work = current_work.get()
    return work if isinstance(work, ToolSpan) and work.tool == name and not work.has_ended else None


def _shown(trace: TurnTrace | None, name: str | None) -> str:
    is_made_up = name is None or (trace and trace.is_made_up and trace.is_made_up(name))
    return OTHER if is_made_up else as_name(name)
