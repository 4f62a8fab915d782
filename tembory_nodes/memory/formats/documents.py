"""The formats that are one value: a text, and the contract as JSON."""

from typing import Any

from tembory_nodes.contract.context import AgentContext, CallEntry, TurnEntry
from tembory_nodes.contract.turns import ToolCall, turn_id
from tembory_nodes.contract.values import compact, sendable
from tembory_nodes.memory.formats import prose
from tembory_nodes.memory.formats.layout import Layout
from tembory_nodes.memory.shown import ShownTurn
from tembory_nodes.messages.turns import input_text, outcome_text


class TextLayout(Layout):
    turn_overhead_chars = 90

    def turn(self, shown: ShownTurn) -> list[Any]:
        turn = shown.turn
        marks = [
            mark
            for mark, applies in (("failed", turn.status == "failed"), ("partial", shown.partial))
            if applies
        ]
        lines = [f"[{', '.join([turn_id(shown.revision), f'{turn.at:%Y-%m-%d %H:%M} UTC', *marks])}]"]
        lines.append(f"User: {turn.input}")
        lines += [
            f"Attached {prose.one_line(item.name)}: {prose.one_line(item.text or '')}"
            for item in turn.attachments
        ]
        for call in turn.tools:
            outcome = outcome_text(call, prose.one_line)
            lines.append(f"Tool {prose.one_line(call.name)} {prose.one_line(call.arguments)} -> {outcome}")
        if turn.output:
            lines.append(f"Assistant: {turn.output}")
        return [sendable("\n".join(lines) + "\n\n")]

    def render(self, shown: ShownTurn) -> tuple[list[Any], int]:
        elements = self.turn(shown)
        return elements, len(elements[0])

    def payload_chars(self, context: AgentContext, turns_chars: int) -> int:
        return len(self.assemble(context, [])) + turns_chars

    def entry_chars(self, section: str, *entries: Any) -> int:
        return len(prose.lines_of(section, entries)) + 1 if entries else 0

    def assemble(self, context: AgentContext, turns: list[Any]) -> str:
        head = prose.head(context)
        return "".join([head and f"{head}\n\n", *turns, prose.tail(context)])


class ContractLayout(Layout):
    turn_overhead_chars = 230

    def turn(self, shown: ShownTurn) -> list[Any]:
        turn = shown.turn
        entry: TurnEntry = {
            "id": turn_id(shown.revision),
            "at": turn.at.isoformat() if turn.at else "",
            "input": input_text(turn),
            "tools": list(map(_call_entry, shown.call_ids, turn.tools)),
            "output": turn.output,
            "status": turn.status,
        }
        if shown.partial:
            entry["partial"] = True
        return [entry]

    def entry_chars(self, section: str, *entries: Any) -> int:
        return len(compact(entries)) - 1 if entries else 0

    def assemble(self, context: AgentContext, turns: list[Any]) -> AgentContext:
        return {**context, "turns": turns}


def _call_entry(call_id: str, call: ToolCall) -> CallEntry:
    entry: CallEntry = {"id": call_id, "name": call.name, "round": call.round, "arguments": call.arguments}
    if call.has_result:
        entry["result"] = call.result
    if call.error is not None:
        entry["error"] = call.error
    return entry
