"""A turn as a recording holds it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from tembory_nodes.contract.turns import ToolCall
from tembory_nodes.n8n.executions.workflow import ToolKind

FLAGS = {
    "no_workflow": "The recording has no workflow, so the memory's key and the tools' kinds are unknown.",
    "no_conversation": "No conversation id was found, so the turn stands alone.",
    "key_not_evaluated": "The memory's session key could not be evaluated, so it was not used.",
    "fixed_key": "The memory's session key is a fixed text, so every user shares this conversation.",
    "input_missing": "The recording doesn't hold the input.",
    "input_uncertain": "The input was read from a prompt in which its start is ambiguous.",
    "output_missing": "The recording doesn't hold the output.",
    "output_undelivered": "The model gave this answer, but the agent failed before passing it on.",
    "call_id_missing": "The recording doesn't hold the id of every call.",
    "result_missing": "A call has no result: the execution stopped before the tool finished.",
    "calls_unattributed": "Tools ran in this batch for an item that the recording doesn't name.",
    "carried_over": "This is a retry. Calls that it took over from the failed execution are no repeats.",
    "encoding_guessed": "The file is not in Unicode, so its code page was guessed.",
}


@dataclass
class RecordedCall:
    call: ToolCall
    kind: ToolKind
    at: datetime
    ran: bool
    """It ran in this execution, so its effect happened."""
    delegated: "RecordedTurn | None" = None
    """The sub-agent's turn, if the tool is an agent."""


@dataclass(kw_only=True)
class AgentTurn:
    """What one agent did for one item, in one run."""

    execution: str | None
    agent: str
    run: int
    item: int
    at: datetime
    conversation: str | None
    """None for a turn that stands alone."""
    input: str | None = None
    output: str | None = None
    error: str | None = None


@dataclass
class RecordedTurn(AgentTurn):
    key: str
    """The same in every form of the execution."""
    prompt: str | None
    """What n8n showed the model at the start of the turn."""
    flags: list[str]
    """Keys of FLAGS."""
    calls: list[RecordedCall] = field(default_factory=list)

    def with_delegated(self) -> Iterator["RecordedTurn"]:
        yield self
        for call in self.calls:
            if call.delegated:
                yield from call.delegated.with_delegated()
