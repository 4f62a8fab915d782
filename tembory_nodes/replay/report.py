"""What a replay found."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain
from typing import Any

from tembory_nodes.contract.context import Diagnostics
from tembory_nodes.contract.turns import ToolCall
from tembory_nodes.n8n.executions.turns import AgentTurn
from tembory_nodes.replay.timeline import Skipped
from tembory_nodes.transfer.spool import Spool


@dataclass(frozen=True)
class Repeat:
    """The earlier call that a call repeats."""

    turn: int
    """The number of the earlier call's turn in its conversation."""
    conversation: str | None
    execution: str | None
    at: datetime
    arguments: Any
    result: Any
    was_unknown: bool
    """Whether it ended with an error that leaves open if it took effect. It then has no result."""
    same_turn: bool
    in_context: bool
    """Whether its result is in the context of the repeating turn."""
    shown_by_n8n: bool | None
    """Whether its result was in the prompt that n8n sent for the repeating turn. None if that is not
    recorded.
    """

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "at": self.at.isoformat()}


@dataclass(frozen=True)
class ReplayedCall:
    call: ToolCall
    kind: str
    repeat: Repeat | None = None
    probable_repeat: Repeat | None = None
    """The earlier call that this one repeats in other words."""

    def to_json(self) -> dict[str, Any]:
        call, repeat = self.call, self.repeat
        return {
            "id": call.id,
            "name": call.name,
            "round": call.round,
            "arguments": call.arguments,
            "result": call.result,
            "error": call.error,
            "repeat": repeat is not None,
            "kind": self.kind,
            "repeats": repeat and repeat.to_json(),
            "probable_repeat": self.probable_repeat is not None,
            "probably_repeats": self.probable_repeat and self.probable_repeat.to_json(),
        }


@dataclass
class ReplayedTurn(AgentTurn):
    number: int
    """Its place in the conversation, from 1. A sub-agent's turn has its parent's."""
    parent_agent: str | None
    calls: list[ReplayedCall]
    context: str | None
    """What memory would have given the agent before the turn, in the text format."""
    diagnostics: Diagnostics | None
    flags: dict[str, str]
    """What is missing or uncertain: a code and a sentence."""

    def to_json(self) -> dict[str, Any]:
        return {
            "execution": self.execution,
            "agent": self.agent,
            "run": self.run,
            "item": self.item,
            "conversation": self.conversation,
            "input": self.input,
            "output": self.output,
            "tools": [call.to_json() for call in self.calls],
            "context": self.context,
            "number": self.number,
            "parent_agent": self.parent_agent,
            "at": self.at.isoformat(),
            "error": self.error,
            "flags": self.flags,
        }


@dataclass
class Stored:
    """What `--store` did."""

    project: str
    new: int = 0
    known: int = 0
    failed: Counter[str] = field(default_factory=Counter)
    """How many turns could not be stored, by reason."""


class ReplayReport:
    """The turns are on disk, and can be read until the report is closed."""

    def __init__(self, skipped: list[Skipped]) -> None:
        self.skipped = skipped
        self.turn_count = self.failed_turns = self.call_count = self.failed_calls = 0
        self.repeats: Counter[str] = Counter()
        """How many calls were repeats, by tool."""
        self.probable_repeats: Counter[str] = Counter()
        self.flags: Counter[tuple[str, str]] = Counter()
        """How many turns have each code and sentence."""
        self.stored: Stored | None = None
        self._spool = Spool[list[ReplayedTurn]]()
        self._places: list[int] = []
        self._conversations: dict[str | int, list[int]] = {}
        self._with_repeats: set[str | int] = set()

    def close(self) -> None:
        self._spool.close()

    def add(self, turns: list[ReplayedTurn]) -> None:
        """A turn, followed by those of its sub-agents."""
        place = self._spool.put(turns)
        self._places.append(place)
        conversation = turns[0].conversation or place
        self._conversations.setdefault(conversation, []).append(place)
        for turn in turns:
            repeats = [each.call.name for each in turn.calls if each.repeat]
            probable = [each.call.name for each in turn.calls if each.probable_repeat]
            if repeats or probable:
                self._with_repeats.add(conversation)
            self.turn_count += 1
            self.failed_turns += turn.error is not None
            self.call_count += len(turn.calls)
            self.failed_calls += sum(each.call.error is not None for each in turn.calls)
            self.repeats.update(repeats)
            self.probable_repeats.update(probable)
            self.flags.update(turn.flags.items())

    @property
    def conversation_count(self) -> int:
        return len(self._conversations)

    def turns(self) -> Iterator[ReplayedTurn]:
        """Oldest first."""
        return chain.from_iterable(map(self._spool.get, self._places))

    def conversations(self) -> Iterator[Iterator[ReplayedTurn]]:
        """Each conversation's turns, those with a repeat first. A lone turn is a conversation of its own."""
        for name in sorted(self._conversations, key=lambda name: name not in self._with_repeats):
            yield chain.from_iterable(map(self._spool.get, self._conversations[name]))
