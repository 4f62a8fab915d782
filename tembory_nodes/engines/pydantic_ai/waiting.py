"""Stores a paused run's deferred requests in its draft, and raises them again for a redelivered message."""

from typing import Any, NoReturn

from pydantic_ai import DeferredToolRequests
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ToolFailed
from pydantic_ai.messages import ModelMessage
from pydantic_core import to_jsonable_python

from tembory_nodes.contract.turns import ToolCall
from tembory_nodes.contract.values import compact
from tembory_nodes.engines.frameworks import NotAnswered
from tembory_nodes.engines.pydantic_ai.context import as_messages
from tembory_nodes.messages.turns import messages_so_far
from tembory_nodes.store.packing import cues_of
from tembory_nodes.store.types import Draft

_DEFERRED = "deferred"


def call_cue(id: str | None, name: str, arguments: Any) -> str:
    return compact([id, name, arguments])


def with_requests(calls: list[ToolCall], requests: DeferredToolRequests) -> list[ToolCall]:
    """The calls, where each deferred one notes in its metadata whether it waits for an approval or a result."""
    approvals = {part.tool_call_id for part in requests.approvals}
    waiting = approvals | {part.tool_call_id for part in requests.calls}

    def noted(call: ToolCall) -> ToolCall:
        if call.id is None or call.id not in waiting or call.round != calls[-1].round:
            return call
        given = to_jsonable_python(requests.metadata.get(call.id), bytes_mode="base64", fallback=str)
        request = {"is_approval": call.id in approvals, "metadata": given}
        return call.model_copy(update={"metadata": call.metadata | {_DEFERRED: request}})

    return list(map(noted, calls))


def defer_again(call: ToolCall) -> NoReturn:
    if (request := call.metadata.get(_DEFERRED)) is None:
        raise ToolFailed(call.error or "It was started, and has not answered.")
    raise (ApprovalRequired if request["is_approval"] else CallDeferred)(request["metadata"])


def rounds_of(draft: Draft) -> list[ModelMessage]:
    """The draft's rounds as the framework's messages, ending with the response whose calls are deferred."""
    waiting = [call for call in draft.turn.tools if _DEFERRED in call.metadata]
    spelled = cues_of(call_cue(call.id, call.name, call.arguments) for call in waiting)
    # A call whose stored arguments were redacted or cut is no longer the same call.
    if not waiting or not set(spelled) <= set(draft.cues):
        raise NotAnswered(
            "The run of this message waits for a deferred call, whose arguments are not stored in full. "
            "Send no reply, and resume that run from its own history.",
            code="waiting",
        )
    said = [message for message in messages_so_far(draft.turn) if message.role != "user"]
    last = max(place for place, message in enumerate(said) if message.calls)
    return as_messages(said[: last + 1])
