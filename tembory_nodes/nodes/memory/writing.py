"""Stores a step's turn, on its own or as the end of an open one."""

from tembory_nodes.client import OpenTurn
from tembory_nodes.contract.errors import Conflict, EmbeddingError, InvalidInput, StoreError
from tembory_nodes.contract.turns import Receipt, ToolCall, Turn
from tembory_nodes.contract.values import at_path
from tembory_nodes.nodes.memory.content import turn_of
from tembory_nodes.nodes.memory.parameters import MemoryParameters
from tembory_nodes.nodes.results import UNDEFINED
from tembory_nodes.nodes.store_node import Answer, Target
from tembory_nodes.nodes.tickets import TICKET
from tembory_nodes.plugins.node import Step


def write(step: Step[MemoryParameters], target: Target) -> Answer:
    turn, warnings = turn_of(step)
    try:
        answer = _finish(step, turn, opened) if (opened := target.resume()) else _append(step, turn, target)
    except (StoreError, EmbeddingError) as error:
        if step.parameters.advanced.persistence == "mandatory":
            raise
        answer = Answer({"revision": 0, "output": turn.output, "diagnostics": {"error": error.to_json()}})
    result = {**answer.result, "warnings": warnings} if warnings else answer.result
    return Answer(result, answer.outlet, {TICKET: UNDEFINED} if target.ticket else {})


def stored_answer(receipt: Receipt, key: str, output: str) -> Answer:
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
    if not (texts := turn.texts()) and not any(map(given.given, ("input", "output"))):
        raise InvalidInput(
            "There is nothing to write: the item has no chatInput or output. Set the parameters input and output.",
            code="empty_turn",
        )
    key = given.key or target.place.key(turn.input or "\n".join(texts))
    key = f"failed:{key}" if turn.status == "failed" else key
    try:
        receipt = target.chat.write(turn, key, expected_revision=given.expected_revision)
    except Conflict as conflict:
        if conflict.code != "key_reused" or (given.key and turn.status != "failed"):
            raise
        # The same message again, which the model has answered in other words. The first answer stands.
        first = target.chat.open_turn(turn.input, key=key, wait_seconds=0)
        if first.receipt is None:
            first.release()
            raise
        return stored_answer(first.receipt, key, first.output)
    return stored_answer(receipt, key, turn.output)


def _finish(step: Step[MemoryParameters], turn: Turn, opened: OpenTurn) -> Answer:
    given = step.parameters
    if given.at or given.expected_revision is not None:
        raise InvalidInput(
            "An open turn takes neither `at` nor `expectedRevision`. Leave them out, or don't open."
        )
    if not opened.duplicate:
        opened.input = turn.input if given.given("input") or not opened.input else opened.input
        opened.output = turn.output if given.given("output") else turn.output or opened.output
        opened.tools = _merged(opened.tools, turn.tools)
        opened.attachments += [new for new in turn.attachments if new not in opened.attachments]
        opened.metadata |= turn.metadata
    cause = str(at_path(step.json, "error.message") or "The workflow reported a failure.")
    receipt = opened.fail(cause) if turn.status == "failed" else opened.finish()
    return stored_answer(receipt, opened.key, opened.output)


def _merged(guarded: list[ToolCall], listed: list[ToolCall]) -> list[ToolCall]:
    """Each call once: the guarded ones that the step's own list lacks, then that list."""
    missing = list(guarded)
    for call in listed:
        same = (other for other in missing if (other.name, other.arguments) == (call.name, call.arguments))
        if match := next(same, None):
            missing.remove(match)
    rounds = max((call.round + 1 for call in missing), default=0)
    return [*missing, *(call.model_copy(update={"round": call.round + rounds}) for call in listed)]
