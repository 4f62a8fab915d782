"""The memory node: reads, opens and writes a conversation's turns."""

from collections.abc import Mapping
from typing import Any

from tembory_nodes.client import Conversation, OpenTurn, Tembory
from tembory_nodes.contract.context import Context, Format
from tembory_nodes.contract.errors import Conflict, ConversationBusy, EmbeddingError, InvalidInput, StoreError
from tembory_nodes.contract.turns import Receipt, ToolCall, Turn
from tembory_nodes.contract.usage import UNKNOWN_MODEL, Usage
from tembory_nodes.contract.values import at_path, json_or
from tembory_nodes.memory.snapshots import read_once
from tembory_nodes.messages.codecs import read_messages
from tembory_nodes.messages.turns import turns_from
from tembory_nodes.n8n.frames import read_frame
from tembory_nodes.nodes.base import (
    TICKET,
    UNDEFINED,
    Answer,
    StoreNode,
    Target,
    connected,
    text_from,
    ticket_of,
)
from tembory_nodes.nodes.bursts import BURST, join_early, joined_early
from tembory_nodes.nodes.incoming import default_key, delivery_of, refuse_to_lose, store_unanswered
from tembory_nodes.nodes.memory import people
from tembory_nodes.nodes.memory.parameters import MemoryParameters, Tokens
from tembory_nodes.plugins.node import Step, digest
from tembory_nodes.providers.embeddings import connect_embedder
from tembory_nodes.providers.models import connect
from tembory_nodes.store.packing import content_hash

_LEASE_SECONDS = 300
_OUTPUT_FIELDS = ("output", "reply", "answer", "response")


class AgentMemory(StoreNode[MemoryParameters]):
    """Gives an agent the context of its conversation, and stores each turn with all its tool calls."""

    name = "temboryAgentMemoryV2"
    display_name = "Tembory Agent Memory v2"
    outlets = ("default", "duplicate", "busy", "error", "paused", "merged")
    parameters = MemoryParameters

    def client_options(self, step: Step[MemoryParameters]) -> dict[str, Any]:
        if (embedding := step.parameters.embedding) is None:
            return {}
        return {
            "embedder": connect_embedder(embedding.model, step.credentials),
            "embedding_space": embedding.space,
        }

    def _looks_ahead(self, parameters: Mapping[str, Any]) -> bool:
        return bool(parameters.get("mergeWait") or parameters.get("merge_wait"))

    def _look_ahead(self, step: Step[MemoryParameters]) -> None:
        if step.parameters.merge_wait and not ticket_of(step):
            _check_delivery(step)
            with connected(step, **self.client_options(step)) as tembory:
                target = Target.of(step, tembory, step.parameters.conversation_id)
                join_early(step, target.chat, _new_turn(step, target))

    def answer(self, step: Step[MemoryParameters], tembory: Tembory) -> Answer:
        operation = step.parameters.operation
        if operation in people.OPERATIONS:
            delivery_of(step).admit_every_echo()
        elif operation != "read" and not ticket_of(step):
            _check_delivery(step)
        target = Target.of(step, tembory, step.parameters.conversation_id)
        if operation in people.OPERATIONS:
            answer = people.OPERATIONS[operation](step, target)
        elif operation == "write":
            answer = _write(step, target)
        elif target.resume():
            answer = _context_answer(step, tembory, target.chat)._replace(outlet="default")
        elif operation == "open":
            answer = _open(step, tembory, target)
        elif (answer := _context_answer(step, tembory, target.chat)).outlet == "paused":
            _store_paused_message(step, target)
        else:
            answer = _redelivery_from_pause(step, target) or answer
        where = {"conversationId": target.place.id, "conversationField": target.place.field}
        return answer._replace(result={**where, **answer.result})


def _check_delivery(step: Step[MemoryParameters]) -> None:
    if step.parameters.operation == "open":
        delivery_of(step).refuse_unless_said()
    if len(delivery_of(step).messages) > 1:
        is_write = step.parameters.operation == "write"
        refuse_to_lose(step, "\n".join(_turn_of(step)[0].texts()) if is_write else _input_of(step))


def _key_of(step: Step[MemoryParameters], target: Target, text: str, otherwise: str = "") -> str:
    """The turn's key. `otherwise` stands in for the text of a turn that has no input."""
    delivery = delivery_of(step)
    former = text if step.parameters.given("input") or text != delivery.text else delivery.common_text
    return step.parameters.key or default_key(
        step, target.chat, target.place, text or otherwise, former or otherwise
    )


def _open(step: Step[MemoryParameters], tembory: Tembory, target: Target) -> Answer:
    if ticket_of(step):
        raise InvalidInput(
            f"The item carries another conversation's open turn. Write that first, or remove {TICKET}.",
            code="conversation_mismatch",
        )
    turn = joined_early(step) or _new_turn(step, target)
    key, text = turn.key, turn.input
    # An earlier item of this batch has opened a turn here, and that turn can't end before the batch does.
    # Waiting is useless, and under the same key this item would pass for a retry and take the turn over.
    if target.chat.id in step.shared:
        return Answer({"key": key}, "busy")
    try:
        turn.open(step.parameters.wait_timeout / 1000, keep_alive=False)
    except ConversationBusy:
        return Answer({"key": key}, "busy")
    if turn.merged:
        return Answer({"key": key}, "merged")
    if turn.receipt:
        stored = _stored_answer(turn.receipt, key, turn.output)
        return stored._replace(outlet="paused") if turn.paused else stored
    try:
        with turn._trace.inside():
            result, _, fields = _context_answer(step, tembory, target.chat, turn.input)
    except BaseException:
        turn.leave()
        raise
    step._undo.append(turn.leave)
    step.shared[target.chat.id] = key
    if turn.input != text:
        turn.metadata[BURST] = True
        fields = {**fields, "chatInput": turn.input}
    merged = {"input": turn.input} if step.parameters.merge_wait else {}
    return Answer({"key": key, **merged, **result}, fields={**fields, TICKET: turn.ticket()})


def _new_turn(step: Step[MemoryParameters], target: Target) -> OpenTurn:
    text, merge_seconds = _input_of(step), step.parameters.merge_wait / 1000
    key = _key_of(step, target, text)
    return OpenTurn(
        target.chat._memory, text, key, step.execution.id, _LEASE_SECONDS, merge_seconds=merge_seconds
    )


def _store_paused_message(step: Step[MemoryParameters], target: Target) -> None:
    """Store the message of a read that leaves by `paused`, since it never reaches the write that would store it."""
    delivery, text = delivery_of(step), _input_of(step)
    results = (value for value in step.json.values() if isinstance(value, dict) and "receipt" in value)
    is_written = any(result.get("conversationId") == target.place.id for result in results)
    if text.strip() and not is_written and (delivery.said or not delivery.message):
        refuse_to_lose(step, text)
        store_unanswered(target.chat, Turn(input=text, role="user"), _key_of(step, target, text))


def _redelivery_from_pause(step: Step[MemoryParameters], target: Target) -> Answer | None:
    """The `duplicate` answer for a redelivered message that this step stored during a pause, or else None.

    The later write would not recognize the redelivery, because it uses a key of its own.
    """
    if not (step.parameters.key or target.place.message_id):
        return None
    key = _key_of(step, target, text := _input_of(step))
    if not target.chat._memory.store.revision_under(target.chat.id, key):
        return None
    turn = target.chat.open_turn(text, key=key, wait_seconds=0)
    if turn.receipt is None:
        turn.release()
    is_kept = turn.first is not None and turn.first.role == "user"
    return _stored_answer(turn.receipt, key, "") if turn.receipt and is_kept else None


def _context_answer(
    step: Step[MemoryParameters], tembory: Tembory, chat: Conversation, text: str | None = None
) -> Answer:
    given = step.parameters
    query = (given.query if given.given("query") else text or _input_of(step)) or None
    only_history = given.history_variable and "format" not in given.advanced.model_fields_set
    shape: Format = "history" if only_history else given.advanced.format
    context = _read(step, tembory, chat, shape, query)
    outlet = "paused" if context.diagnostics.get("paused") else "default"
    result: dict[str, Any] = {"context": context.payload}
    if given.advanced.diagnostics:
        result["diagnostics"] = context.diagnostics
    if not given.history_variable:
        return Answer(result, outlet)
    history = context if shape == "history" else _read(step, tembory, chat, "history", query)
    return Answer(result, outlet, {given.history_variable: history.payload})


def _read(
    step: Step[MemoryParameters], tembory: Tembory, chat: Conversation, shape: Format, query: str | None
) -> Context[Any]:
    """Read the context. Outside an open turn, an execution reuses its first read until something is written."""
    given = step.parameters

    def read() -> Context[Any]:
        return chat.read(
            query,
            budget_chars=given.advanced.budget_chars,
            format=shape,
            recall=given.recall,
            objective=given.objective,
            consolidation=given.advanced.consolidation,
            summary_model=connect(given.summary_model, step.credentials) if given.summary_model else None,
            consolidation_timeout_seconds=given.consolidation_timeout / 1000,
        )

    if given.operation == "open" or ticket_of(step):
        return read()  # Another process may have written just before this turn began.
    secrets = (tembory.settings.url, tembory.settings.api_key)
    database = digest(*(secret.get_secret_value() if secret else "" for secret in secrets))
    key = (step.name, step.index, database, chat.id, chat._memory.speaker, shape, query, repr(given))
    return read_once(step.execution, tembory.project, key, read)


def _write(step: Step[MemoryParameters], target: Target) -> Answer:
    turn, warnings = _turn_of(step)
    try:
        answer = _finish(step, turn, opened) if (opened := target.resume()) else _append(step, turn, target)
    except (StoreError, EmbeddingError) as error:
        if step.parameters.advanced.persistence == "mandatory":
            raise
        answer = Answer({"revision": 0, "output": turn.output, "diagnostics": {"error": error.to_json()}})
    result = {**answer.result, "warnings": warnings} if warnings else answer.result
    return Answer(result, answer.outlet, {TICKET: UNDEFINED} if target.ticket else {})


def _stored_answer(receipt: Receipt, key: str, output: str) -> Answer:
    result = {
        "key": key,
        "turnId": receipt.turn_id,
        "revision": receipt.revision,
        "duplicate": receipt.duplicate,
        "output": output,
        "receipt": receipt.model_dump(),
    }
    return Answer(result, "duplicate" if receipt.duplicate else "default")


def _append(step: Step[MemoryParameters], turn: Turn, target: Target) -> Answer:
    given = step.parameters
    if not turn.texts() and not any(map(given.given, ("input", "output"))):
        raise InvalidInput(
            "There is nothing to write: the item has no chatInput or output. Set the parameters input and output.",
            code="empty_turn",
        )
    key = _key_of(step, target, turn.input, "\n".join(turn.model_copy(update={"input": ""}).texts()))
    key = f"failed:{key}" if turn.status == "failed" else key
    try:
        receipt = target.chat.write(turn, key, expected_revision=given.expected_revision)
    except Conflict as conflict:
        if conflict.code != "key_reused" or (given.key and turn.status != "failed"):
            raise
        # This is a redelivery, which the model has answered in other words. The first answer stands.
        _count_unstored(target.chat, turn, key)
        first = target.chat.open_turn(turn.input, key=key, wait_seconds=0)
        if first.receipt is None:
            first.release()
            raise
        return _stored_answer(first.receipt, key, first.output)
    return _stored_answer(receipt, key, turn.output)


def _count_unstored(chat: Conversation, turn: Turn, key: str) -> None:
    """Count the tokens of a turn that is not stored. Their ids are stable, so a retry does not count them again."""
    counter, name = chat._memory.token_counter(), digest(key, content_hash(turn).hex())
    counter.add(*(used.model_copy(update={"id": f"{name}:{at}"}) for at, used in enumerate(turn.tokens)))
    counter.end()


def _finish(step: Step[MemoryParameters], turn: Turn, opened: OpenTurn) -> Answer:
    given = step.parameters
    if given.at or given.expected_revision is not None:
        raise InvalidInput(
            "An open turn takes neither `at` nor `expectedRevision`. Leave them out, or don't open."
        )
    if not opened.duplicate:
        # After a burst, the step's own input is only its last message.
        if (given.given("input") and not opened.metadata.get(BURST)) or not opened.input:
            opened.input = turn.input
        opened.output = turn.output if given.given("output") else turn.output or opened.output
        opened.tools = _merged_calls(opened.tools, turn.tools)
        opened.attachments += [new for new in turn.attachments if new not in opened.attachments]
        opened.metadata |= turn.metadata
        for used in _unreported(opened._counter.calls, turn.tokens):
            opened.count_tokens(*used.figures)
    cause = str(at_path(step.json, "error.message") or "The workflow reported a failure.")
    receipt = opened.fail(cause) if turn.status == "failed" else opened.finish()
    return _stored_answer(receipt, opened.key, opened.output)


def _unreported(reported: list[Usage], listed: list[Usage]) -> list[Usage]:
    """The listed usages, without those that a chat node has already reported through the ticket."""
    return [used for used in listed if not _is_sum_of_consecutive(used, reported)]


def _is_sum_of_consecutive(used: Usage, calls: list[Usage]) -> bool:
    """A chat node's result gives one sum for all its model calls and names no model. The ticket has each call."""
    if used.model != UNKNOWN_MODEL:
        calls = [call for call in calls if call.model == used.model]
    earlier_totals: set[tuple[int, int]] = set()
    read = written = 0
    for call in calls:
        earlier_totals.add((read, written))
        read, written = read + call.input, written + call.output
        if (read - used.input, written - used.output) in earlier_totals:
            return True
    return False


def _merged_calls(guarded: list[ToolCall], listed: list[ToolCall]) -> list[ToolCall]:
    """Merge the two lists without doubles: first the guarded calls that the step does not list, then its list."""
    missing = list(guarded)
    for call in listed:
        same = (other for other in missing if (other.name, other.arguments) == (call.name, call.arguments))
        if match := next(same, None):
            missing.remove(match)
    rounds = max((call.round + 1 for call in missing), default=0)
    return [*missing, *(call.model_copy(update={"round": call.round + rounds}) for call in listed)]


def _input_of(step: Step[MemoryParameters]) -> str:
    if step.parameters.given("input"):
        return text_from(step.parameters.input)
    return delivery_of(step).text


def _turn_of(step: Step[MemoryParameters]) -> tuple[Turn, list[str]]:
    """The turn to write, with warnings about what its source lacks. A parameter wins over any source."""
    given = step.parameters
    source, warnings = _source(step)
    tokens = [given.tokens] if isinstance(given.tokens, Tokens) else given.tokens or []
    in_item = next((step.json[name] for name in _OUTPUT_FIELDS if step.json.get(name) is not None), None)
    turn = Turn(
        input=_input_of(step) if given.given("input") or not source.input else source.input,
        output=text_from(given.output if given.given("output") else source.output or in_item),
        tools=source.tools if given.tools is None else given.tools,
        attachments=source.attachments,
        at=given.at,
        status=given.status,
        user=given.user_id or None,
        metadata={**source.metadata, **given.metadata},
        tokens=[one.usage() for one in tokens],
    )
    return turn, warnings


def _source(step: Step[MemoryParameters]) -> tuple[Turn, list[str]]:
    given = step.parameters
    if given.given("frame"):
        index = step.index if given.item_index is None else given.item_index
        frame = read_frame(given.frame, index, agent=given.agent, run=given.run)
        return Turn(input=frame.input or "", output=frame.output or "", tools=frame.calls), frame.warnings
    if given.messages is not None:
        *earlier, last = turns_from(read_messages(given.messages)) or [Turn()]
        dropped = f"The messages hold {len(earlier) + 1} turns. Only the last was stored."
        return last, [dropped] if earlier else []
    # Only the history's last turn is new. A read put the earlier ones there.
    history = _history(step.json, given.history_variable) if given.history_variable else []
    return (turns_from(read_messages(history)) or [Turn()])[-1], []


def _history(item: dict[str, Any], variable: str) -> list[Any]:
    history = at_path(item, variable)
    if isinstance(history, str):
        history = json_or(None, history)
    if not isinstance(history, list):
        raise InvalidInput(
            f"Parameter 'historyVariable': the item has no list of history entries in '{variable}'. "
            "Name the field that holds one, such as ai.history.",
            code="invalid_history",
        )
    return history
