"""Plays recorded turns through memory and the guard, and notes what they would have done."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tembory_nodes.contract.errors import BudgetExceeded, InvalidInput
from tembory_nodes.contract.values import as_text, compact
from tembory_nodes.n8n.executions.model import FLAGS, RecordedCall, RecordedTurn
from tembory_nodes.replay.driver import Driver, Earlier, conversation_of, essence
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
            execution=turn.execution,
            agent=turn.agent,
            run=turn.run,
            item=turn.item,
            conversation=turn.conversation,
            number=place.number,
            parent_agent=parent.agent if parent else None,
            at=turn.at,
            input=turn.input,
            output=turn.output,
            error=turn.error,
            calls=calls,
            context=context,
            diagnostics=diagnostics,
            flags=flags,
        )
        return [replayed, *delegated]

    def _guard(
        self, recorded: RecordedCall, turn: RecordedTurn, place: _Place, context: str | None
    ) -> Repeat | None:
        guarded = self._driver.guard(recorded, place.conversation)
        if guarded.action:
            self._places[guarded.action] = place
        return self._repeat(guarded.earlier, turn, place, context) if guarded.earlier else None

    def _repeat(self, earlier: Earlier, turn: RecordedTurn, place: _Place, context: str | None) -> Repeat:
        first = self._places[earlier.action]
        return Repeat(
            turn=first.number,
            conversation=first.conversation,
            execution=first.execution,
            at=earlier.at,
            result=earlier.result,
            same_turn=first.key == place.key,
            in_context=_holds(context or "", earlier),
            shown_by_n8n=None if turn.prompt is None else _holds(turn.prompt, earlier),
        )


def _holds(text: str, earlier: Earlier) -> bool:
    """Whether the text names the tool and has every value of its result, however that is escaped."""
    plain = text.replace("\\", "")
    return earlier.tool in text and all(
        value in text or compact(value)[1:-1].replace("\\", "") in plain
        for value in _values(essence(earlier.result))
    )


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from _values(entry)
    else:
        yield as_text(value)
