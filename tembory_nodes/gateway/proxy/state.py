"""What the proxy needs between requests beyond the turn itself. It is saved with the turn's draft."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from tembory_nodes.contract.turns import ToolCall
from tembory_nodes.messages.types import Item


@dataclass
class TurnCall:
    id: str
    """As the client knows it."""
    upstream_id: str
    name: str
    arguments: Any
    kind: str
    provider_fields: Item
    sent: bool = False
    """The client was told to run it."""
    claim: Item | None = None
    twin: str | None = None
    """The same call, earlier in the same reply."""
    answer: Item | None = None
    """The item that gives the model its result."""
    outcome: Item = field(default_factory=dict)
    """What the stored call says: its result or error, if it has one."""

    @property
    def is_guarded(self) -> bool:
        """A provider's own kinds of call, such as a click, take results that only the client can make."""
        return self.kind in ("function", "custom")


@dataclass
class Round:
    said: list[Item]
    """The model's reply, as the provider wants it back."""
    calls: list[TurnCall]


@dataclass
class State:
    api: str
    input: str
    agent: str
    """A hash of the system prompt."""
    system: list[Item]
    prefix: list[Item]
    """The context and the user's message, which stay as they are through the rounds."""
    rounds: list[Round] = field(default_factory=list)
    first_round: int = 0
    """Earlier rounds were stored when the turn was taken for abandoned."""
    status: Literal["working", "waiting", "interrupted", "answered"] = "working"
    """The model is at work, the client is running tools, the last request failed, or the turn has ended."""
    digest: str = ""
    """Of the last request."""
    reply: Item | None = None
    """What that request was answered with."""

    @property
    def calls(self) -> Iterator[TurnCall]:
        return (call for round in self.rounds for call in round.calls)

    @property
    def last_sent(self) -> list[TurnCall]:
        sent = ([call for call in round.calls if call.sent] for round in reversed(self.rounds))
        return next(filter(None, sent), [])

    def tools(self) -> list[ToolCall]:
        return [
            ToolCall(
                name=call.name,
                arguments=call.arguments,
                id=call.id,
                round=number,
                provider_fields=call.provider_fields,
                **call.outcome,
            )
            for number, round in enumerate(self.rounds[self.first_round :])
            for call in round.calls
        ]

    def to_json(self) -> Item:
        rounds = [{"said": round.said, "calls": list(map(vars, round.calls))} for round in self.rounds]
        return vars(self) | {"rounds": rounds}

    @classmethod
    def from_json(cls, value: Item) -> Self:
        rounds = [Round(one["said"], [TurnCall(**call) for call in one["calls"]]) for one in value["rounds"]]
        return replace(cls(**value), rounds=rounds)
