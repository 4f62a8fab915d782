"""Checks rights, runs an item or polls a slow one, and routes its result."""

from concurrent.futures import wait
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from tembory_nodes.background.bridge import start
from tembory_nodes.chat.handles import Handles
from tembory_nodes.chat.transcript import Transcript
from tembory_nodes.contract.errors import AccessDenied, NodeError, TemboryError
from tembory_nodes.nodes.access import CREDENTIAL, connected
from tembory_nodes.nodes.chat.agent import Agent, Place, place_of
from tembory_nodes.nodes.chat.parameters import ChatParameters
from tembory_nodes.nodes.chat.run import ChatRun
from tembory_nodes.nodes.results import UNDEFINED, deliver, deliver_error
from tembory_nodes.nodes.tickets import TICKET
from tembory_nodes.plugins.node import Node, Output, Step

_MIN_POLL_SECONDS = 0.1


class AiChat(Node[ChatParameters]):
    """Asks a model, with documents, history and tools. With memory and the guard it is a whole agent."""

    name = "temboryAiChat"
    display_name = "Tembory AI Chat"
    aliases = ("agorum.ai.chat",)
    credentials = (CREDENTIAL,)
    outlets = ("default", "error", "inProgress")
    parameters = ChatParameters
    identifiers = ("conversationId", "key", "memory.user")

    def run(self, step: Step[ChatParameters]) -> Output:
        try:
            _check_rights(step)
            if handle := _handle_in(step):
                return _poll(step, handle)
            place = place_of(step)
            if step.parameters.in_progress_after is None:
                return _complete(step, place).output(step)
            return _start(step, place)
        except TemboryError as error:
            return deliver_error(step, error, Transcript().result(error))


@dataclass(frozen=True)
class _Ending:
    result: dict[str, Any]
    ticket: dict[str, Any] | None
    """The item's open turn, unless this node has stored it."""
    error: TemboryError | None

    def to_json(self) -> dict[str, Any]:
        return {"result": self.result, "ticket": self.ticket}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        facts = dict(stored["result"].get("error", {}))
        return cls(**stored, error=TemboryError(facts.pop("message"), **facts) if facts else None)

    def output(self, step: Step[ChatParameters]) -> Output:
        ticket: dict[str, Any] = {TICKET: self.ticket or UNDEFINED}
        if self.error:
            return Output(deliver(step, self.result, **ticket).json, "error", error=self.error)
        return deliver(step, _filtered(self.result, step.parameters.result_filter), **ticket)


def _complete(step: Step[ChatParameters], place: Place | None) -> _Ending:
    transcript = Transcript()
    error: TemboryError | None = None
    try:
        run = ChatRun(step, transcript)
        if place is None:
            run.converse()
        else:
            with connected(step) as tembory:
                Agent(run, tembory, place).take_turn()
    except TemboryError as failure:
        error = failure
    except Exception as cause:  # A plugin's own exception, whose text may quote a key.
        error = NodeError(f"The chat failed with {type(cause).__name__}. Check the plugins that it uses.")
        error.__cause__ = cause
    return _Ending(transcript.result(error), place.ticket if place else step.json.get(TICKET), error)


def _check_rights(step: Step[ChatParameters]) -> None:
    parameters, user = step.parameters, step.execution.user

    def is_among(names: list[str] | None, groups: list[str] | None) -> bool:
        if user is None:
            return False
        return user.name in filter(None, names or ()) or any(group in user.groups for group in groups or ())

    who = f"The user {user.name!r}" if user else "An execution without a user"
    limits = (parameters.allowed_users, parameters.allowed_groups)
    if limits != (None, None) and not is_among(*limits):
        raise AccessDenied(f"{who} may not run this node. Add them to allowedUsers or allowedGroups.")
    # An expression may pick tools by name. Entries that it configures are an edit.
    configured = not all(isinstance(entry, str) for entry in parameters.tools)
    edits = parameters.tool_overrides or (configured and step.pieces("tools"))
    if edits and not is_among(parameters.tool_editor_users, parameters.tool_editor_groups):
        raise AccessDenied(
            f"{who} may not edit this node's tools. Add them to toolEditorUsers or toolEditorGroups."
        )


def _handle_in(step: Step[ChatParameters]) -> str | None:
    pending = step.json.get(step.parameters.data_variable)
    if (
        isinstance(pending, dict)
        and pending.get("inProgress") is True
        and isinstance(pending.get("handle"), str)
    ):
        return str(pending["handle"])
    return None


def _handles(step: Step[ChatParameters], conversation: str | None = None) -> Handles:
    user = step.execution.user
    return Handles(partial(connected, step), user.name if user else "", conversation)


def _start(step: Step[ChatParameters], place: Place | None) -> Output:
    call = start(partial(_complete, step, place))
    if not wait([call], (step.parameters.in_progress_after or 0) / 1000).done:
        handles = _handles(step, place.conversation if place else None)
        if handle := handles.keep(call, _Ending.to_json):
            return _pending(step, handle)
    return call.result().output(step)


def _poll(step: Step[ChatParameters], handle: str) -> Output:
    wait_seconds = max(_MIN_POLL_SECONDS, (step.parameters.in_progress_after or 0) / 1000)
    stored = _handles(step).collect(handle, wait_seconds)
    return _pending(step, handle) if stored is None else _Ending.from_json(stored).output(step)


def _pending(step: Step[ChatParameters], handle: str) -> Output:
    return deliver(step, {"inProgress": True, "handle": handle}, "inProgress")


def _filtered(result: dict[str, Any], kind: str) -> Any:
    if kind == "text":
        return result["text"]
    return next(iter(result["parsed"][kind]), UNDEFINED) if kind else result
