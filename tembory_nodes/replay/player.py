"""Plays recorded turns through memory and the guard, and notes what they would have done."""

from collections import Counter
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

from tembory_nodes.contract.errors import BudgetExceeded, InvalidInput
from tembory_nodes.contract.values import as_text, compact
from tembory_nodes.n8n.executions.model import FLAGS, AgentTurn, RecordedCall, RecordedTurn
from tembory_nodes.n8n.frames.shapes import leaves
from tembory_nodes.replay.driver import Driver, bare_result, conversation_of
from tembory_nodes.replay.report import Repeat, ReplayedCall, ReplayedTurn


@dataclass(frozen=True, slots=True)
class _Place:
    """A top-level turn. Its sub-agents act for it, so their calls are guarded in its conversation."""

    conversation: str
    number: int
    key: str
    execution: str | None


class Player:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._turn_counts: Counter[str] = Counter()
        self._places: dict[str, _Place] = {}
        """Of each action that ran, by its id."""
        self.repeats: set[tuple[str, int]] = set()
        """Each repeat as its turn's key and its position among the calls."""

    def play(self, turn: RecordedTurn) -> list[ReplayedTurn]:
        """The turn, then its sub-agents' turns."""
        conversation = conversation_of(turn)
        self._turn_counts[conversation] += 1
        return self._play(
            turn, _Place(conversation, self._turn_counts[conversation], turn.key, turn.execution), None
        )

    def _play(self, turn: RecordedTurn, place: _Place, parent: RecordedTurn | None) -> list[ReplayedTurn]:
        flags = {code: FLAGS[code] for code in turn.flags}
        context, diagnostics = None, None
        try:
            context, diagnostics = self._driver.read(turn)
        except (BudgetExceeded, InvalidInput) as error:
            flags["context_unavailable"] = str(error)
        if diagnostics and diagnostics["consolidation"]["status"] == "failed":
            flags["summary_failed"] = f"The summary model failed: {diagnostics['consolidation'].get('error')}"

        calls, delegated = [], []
        for position, recorded in enumerate(turn.calls):
            if recorded.delegated:
                delegated += self._play(recorded.delegated, place, turn)
            try:
                repeat = self._guard(recorded, turn, place, context) if recorded.ran else None
            except InvalidInput as error:
                repeat, flags["not_guarded"] = None, str(error)
            if repeat:
                self.repeats.add((turn.key, position))
            calls.append(ReplayedCall(recorded.call, self._driver.policy_of(recorded).kind, repeat))
        try:
            self._driver.write(turn)
        except InvalidInput as error:
            flags["not_remembered"] = str(error)

        replayed = ReplayedTurn(
            **{field.name: getattr(turn, field.name) for field in fields(AgentTurn)},
            number=place.number,
            parent_agent=parent.agent if parent else None,
            calls=calls,
            context=context,
            diagnostics=diagnostics,
            flags=flags,
        )
        return [replayed, *delegated]

    def _guard(
        self, recorded: RecordedCall, turn: RecordedTurn, place: _Place, context: str | None
    ) -> Repeat | None:
        action, answer = self._driver.guard(recorded, place.conversation)
        if action:
            self._places[action] = place
        if answer is None:
            return None
        first, tool, result = self._places[answer["actionId"]], recorded.call.name, answer["result"]
        return Repeat(
            turn=first.number,
            conversation=first.conversation,
            execution=first.execution,
            at=datetime.fromisoformat(answer["at"]),
            result=result,
            same_turn=first.key == place.key,
            in_context=_holds(context or "", tool, result),
            shown_by_n8n=None if turn.prompt is None else _holds(turn.prompt, tool, result),
        )


def _holds(text: str, tool: str, result: Any) -> bool:
    """Whether the text names the tool and has every value of its result, however that is escaped."""
    plain = text.replace("\\", "")
    values = (as_text(value) for _, value in leaves(bare_result(result)))
    return tool in text and all(
        value in text or compact(value)[1:-1].replace("\\", "") in plain for value in values
    )
