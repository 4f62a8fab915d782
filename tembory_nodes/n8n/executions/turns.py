"""Puts together one turn per agent, run and item."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime

from tembory_nodes.contract.turns import ToolCall
from tembory_nodes.contract.values import as_text, at_path
from tembory_nodes.n8n.executions.items import (
    AgentItem,
    Lineage,
    expected_message,
    find_conversation,
    read_message,
)
from tembory_nodes.n8n.executions.prompts import Exchange, find_exchanges
from tembory_nodes.n8n.executions.recording import MEMORY, TOOL, Invocation, RecordedRun, Recording
from tembory_nodes.n8n.executions.rounds import Pair, call_fields, find_rounds
from tembory_nodes.n8n.frames import error_of
from tembory_nodes.n8n.kinds import ToolKind, infer_kind
from tembory_nodes.n8n.memories import owner_of
from tembory_nodes.n8n.shapes import Object, by_input_item, objects_at, text_at

FLAGS = {
    "no_workflow": "The recording has no workflow, so the memory's key and the tools' kinds are unknown.",
    "no_conversation": "No conversation id was found, so the turn stands alone.",
    "key_not_evaluated": (
        "The memory's session key could not be evaluated, so the turn stands alone. "
        "A key in JavaScript needs the extra `javascript`."
    ),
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
    """Whether the tool ran in this execution, so that its effect happened."""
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
    """Identifies the turn. It is the same however the execution was exported."""
    prompt: str | None
    """What n8n showed the model at the start of the turn."""
    flags: list[str]
    """Keys of FLAGS."""
    calls: list[RecordedCall] = field(default_factory=list)
    owner: str | None = None
    """The store in which n8n kept the conversation."""

    def with_delegated(self) -> Iterator["RecordedTurn"]:
        yield self
        for call in self.calls:
            if call.delegated:
                yield from call.delegated.with_delegated()


class TurnReader:
    def __init__(self, recording: Recording, max_id_chars: int) -> None:
        self._recording = recording
        self._workflow = recording.workflow
        self._time = recording.time_of
        self._max_id_chars = max_id_chars
        self._lineage = Lineage(recording)
        self._unread = dict(self._lineage.agents)
        self._scrub = recording.without_secrets
        trigger = recording.runs[0]
        # Only some forms have the execution's id, so a turn is known by its times and the trigger's data.
        self._trigger = _digest(trigger.node, trigger.fields.get("startTime"), trigger.output)

    def turns(self) -> list[RecordedTurn]:
        """A sub-agent's turn is inside the call that started it."""
        turns = []
        for key in sorted(self._unread, key=lambda key: self._unread[key].is_sub_agent):
            invocation = self._unread.pop(key, None)
            if invocation and not (self._recording.is_unfinished and not _has_ended(invocation)):
                turns += self._read(invocation, self._items_of(invocation))
        return turns

    def _items_of(self, invocation: Invocation) -> list[AgentItem]:
        outlet = None if invocation.is_sub_agent else self._lineage.input_of(invocation)
        items = (outlet.items if outlet else []) or objects_at(invocation.pending, "data", "main", 0)
        node = self._workflow.nodes.get(invocation.agent)
        count = 1 if node and node.execute_once else len(items) or len(_outputs(invocation)) or 1
        empty: Object = {"json": {}}
        items = [item if isinstance(item.get("json"), dict) else empty for item in items] or [empty] * count
        arguments = invocation.run.input if invocation.run and invocation.is_sub_agent else None
        first = invocation.first
        return [AgentItem(self._lineage, outlet, items, index, first, arguments) for index in range(count)]

    def _read(self, invocation: Invocation, items: list[AgentItem]) -> list[RecordedTurn]:
        node = self._workflow.nodes.get(invocation.agent)
        expected = [expected_message(node, item) for item in items]
        exchanges = find_exchanges(invocation, expected)
        firsts = {exchange.item: exchange for exchange in reversed(exchanges)}
        lasts = {exchange.item: exchange for exchange in exchanges}
        outputs = _outputs(invocation)
        turns = []
        for index, item in enumerate(items):
            message, flags = read_message(node, item, expected[index], firsts.get(index))
            turn = self._turn(invocation, item, firsts.get(index))
            turn.input = message
            turn.flags += flags
            self._add_ending(turn, invocation, outputs.get(index), lasts.get(index))
            turns.append(turn)
        for pairs in find_rounds(invocation, exchanges, [turn.input for turn in turns]):
            self._add_round(turns, items, invocation, pairs)
        for turn in turns:
            turn.input, turn.output, turn.error = self._scrub([turn.input, turn.output, turn.error])
            turn.flags = list(dict.fromkeys(turn.flags))
        return turns

    def _turn(self, invocation: Invocation, item: AgentItem, first: Exchange | None) -> RecordedTurn:
        memory = next(iter(self._workflow.attached(invocation.agent, MEMORY)), None)
        conversation, flags = find_conversation(memory, item, self._max_id_chars)
        ended = self._time(invocation.run or invocation.steps[-1][1]).isoformat()
        return RecordedTurn(
            key=_digest(self._trigger, invocation.agent, invocation.index, item.index, ended),
            execution=self._recording.id,
            agent=invocation.agent,
            run=invocation.index,
            item=item.index,
            at=self._time(invocation.first),
            conversation=conversation,
            owner=owner_of(self._workflow, memory) if memory and conversation else None,
            prompt=str(first.prompt) if first else None,
            flags=flags if self._workflow else ["no_workflow", *flags],
        )

    def _add_ending(
        self, turn: RecordedTurn, invocation: Invocation, output: Object | None, last: Exchange | None
    ) -> None:
        if invocation.run is None or not _has_ended(invocation):
            stopped = text_at(self._recording.fields, "data", "resultData", "error", "message")
            turn.error = stopped or "The execution stopped before the agent finished."
        elif error := error_of(invocation.run.fields):
            details = text_at(invocation.run.fields, "error", "description")
            turn.error = f"{error}: {details}" if details and details not in error else error
        elif output and (answer := output.get("output", output.get("response"))) is not None:
            turn.output = as_text(at_path(answer, "output") or answer if "output" not in output else answer)
        elif output and output.get("error"):
            turn.error = text_at(output, "error", "message") or as_text(output["error"])
        elif output:
            # With an output parser, Agent 1 returns the parsed fields themselves.
            turn.output = as_text({key: value for key, value in output.items() if key != "intermediateSteps"})
        else:
            turn.flags.append("output_missing")
        if turn.error and last and (answer := _final_answer(last, invocation)):
            turn.output = answer
            turn.flags.append("output_undelivered")

    def _add_round(
        self, turns: list[RecordedTurn], items: list[AgentItem], invocation: Invocation, pairs: list[Pair]
    ) -> None:
        numbers: dict[int, int] = {}
        for pair in pairs:
            if pair.item is None or pair.item >= len(turns):
                for turn in turns:
                    turn.flags.append("calls_unattributed")
                continue
            turn = turns[pair.item]
            number = numbers.setdefault(pair.item, turn.calls[-1].call.round + 1 if turn.calls else 0)
            call = ToolCall(round=number, **self._scrub(call_fields(pair, invocation, self._workflow)))
            ended = call.has_result or call.error is not None
            carried = self._is_carried_over(pair.run)
            missing = {
                "call_id_missing": call.id is None,
                "result_missing": not ended,
                "carried_over": carried,
            }
            turn.flags += [flag for flag, applies in missing.items() if applies]
            turn.calls.append(
                RecordedCall(
                    call,
                    infer_kind(self._workflow, pair.run.node if pair.run else ""),
                    at=self._time(pair.run) if pair.run else turn.at,
                    ran=pair.run is not None and ended and not carried,
                    delegated=self._delegated(pair.run, items[pair.item]),
                )
            )

    def _delegated(self, run: RecordedRun | None, item: AgentItem) -> RecordedTurn | None:
        invocation = self._unread.pop((run.node, run.index), None) if run else None
        if run is None or invocation is None:
            return None
        return self._read(invocation, [replace(item, arguments=run.input)])[0]

    def _is_carried_over(self, run: RecordedRun | None) -> bool:
        started = self._recording.started
        return bool(self._recording.fields.get("retryOf") and started and run and self._time(run) < started)


def _has_ended(invocation: Invocation) -> bool:
    run = invocation.run
    return run is not None and (error_of(run.fields) is not None or "data" in run.fields)


def _outputs(invocation: Invocation) -> dict[int, Object]:
    run = invocation.run
    if run is None:
        return {}
    if invocation.is_sub_agent:
        return {0: run.output}
    # Failed items may leave by a second output.
    return by_input_item([item for output in run.filled_outputs() for item in run.items(output)])


def _final_answer(exchange: Exchange, invocation: Invocation) -> str | None:
    """The model's text, or None if it only accompanied a tool call."""
    generation = at_path(exchange.run.output, "response", "generations", 0, 0)
    reason = text_at(generation, "generationInfo", "finish_reason")
    is_final = reason == "stop" if reason else exchange.tools_before == len(invocation.runs_on(TOOL))
    return text_at(generation, "text") if is_final else None


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]
