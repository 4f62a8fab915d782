"""Checks rights, runs an item or polls a slow one, and routes its result."""

import logging
import time
from collections.abc import Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from secrets import token_hex
from typing import Any

from tembory_nodes.background.bridge import start
from tembory_nodes.chat.feed import Feed
from tembory_nodes.chat.loop import Remarks
from tembory_nodes.chat.transcript import Transcript
from tembory_nodes.client import Tembory
from tembory_nodes.client.sealing import seal, unseal
from tembory_nodes.contract.errors import AccessDenied, ModelError, NodeError, NotFound, TemboryError
from tembory_nodes.nodes.base import CREDENTIAL, TICKET, UNDEFINED, Answer, connected
from tembory_nodes.nodes.chat.agent import Agent, Place, place_of
from tembory_nodes.nodes.chat.parameters import ChatParameters, merges_bursts
from tembory_nodes.nodes.chat.run import ChatRun, feed_of
from tembory_nodes.plugins.node import Node, Output, Step
from tembory_nodes.store.types import Underway
from tembory_nodes.telemetry.turns import agent_run

_WARNINGS = "temboryWarnings"
_KIND = "chat_call"
_KEPT_SECONDS = 86_400
_POLL_SECONDS = 0.1
_NAME_CHARS = 32  # A handle starts with its record's name. The rest is never stored, and unseals the result.

logger = logging.getLogger(__name__)


class AiChat(Node[ChatParameters]):
    """Asks a model, with documents, history and tools. With memory and the guard it is a whole agent."""

    name = "temboryAiChat"
    display_name = "Tembory AI Chat"
    aliases = ("agorum.ai.chat",)
    credentials = (CREDENTIAL,)
    outlets = ("default", "error", "inProgress", "paused", "merged")
    parameters = ChatParameters
    identifiers = ("conversationId", "key", "memory.user")

    def run(self, step: Step[ChatParameters]) -> Output:
        if feed := feed_of(step):
            feed.settle("")  # Takes back the text of an attempt that failed.
        try:
            _check_rights(step)
            if (handle := _handle_in(step)) is not None:
                return _SlowCall(step, handle).poll()
            place = place_of(step)
            if step.parameters.in_progress_after is None:
                return _complete(step, place, feed).output(step)
            return _SlowCall(step, token_hex(_NAME_CHARS), place).start()
        except TemboryError as error:
            return Answer(Transcript().result(error), "error").output(step, error)

    def _handles_retries(self, parameters: Mapping[str, Any]) -> bool:
        return bool(parameters.get("memory"))

    def _looks_ahead(self, parameters: Mapping[str, Any]) -> bool:
        return merges_bursts(parameters)

    def _look_ahead(self, step: Step[ChatParameters]) -> None:
        _check_rights(step)
        if _handle_in(step) is None and (place := place_of(step)) and place.ticket is None:
            run = ChatRun(step, Transcript(), Remarks())
            with connected(step) as tembory:
                Agent(run, tembory, place).join_burst()


def _handle_in(step: Step[ChatParameters]) -> str | None:
    match step.json.get(step.parameters.data_variable):
        case {"inProgress": True, "handle": str(handle)}:
            return handle
    return None


@dataclass(frozen=True)
class _Ending:
    result: dict[str, Any]
    ticket: dict[str, Any] | None
    """The item's open turn, unless this node has stored it."""
    error: TemboryError | None

    def output(self, step: Step[ChatParameters]) -> Output:
        fields, kind = {TICKET: self.ticket or UNDEFINED}, step.parameters.result_filter
        if outlet := next(filter(self.result.get, ("paused", "merged")), None):
            return Answer(UNDEFINED if kind else self.result, outlet, fields).output(step)
        if not self.error and (feed := feed_of(step)):
            feed.settle(self.result["text"])
        if self.error or not kind:
            return Answer(self.result, "error" if self.error else "default", fields).output(step, self.error)
        part = self.result["text"] if kind == "text" else next(iter(self.result["parsed"][kind]), UNDEFINED)
        if warnings := self.result.get("warnings"):  # A filtered result has no place for warnings.
            fields[_WARNINGS] = warnings
        return Answer(part, fields=fields).output(step)


def _complete(step: Step[ChatParameters], place: Place | None, feed: Feed | None = None) -> _Ending:
    transcript, remarks = Transcript(), Remarks()
    error: TemboryError | None = None
    try:
        run = ChatRun(step, transcript, remarks, feed)
        if place is None:
            with agent_run(run.agent_name):
                run.converse()
        else:
            with connected(step) as tembory:
                Agent(run, tembory, place).take_turn()
    except TemboryError as failure:
        error = failure
    except Exception as cause:  # The text of a plugin's exception may quote an API key.
        error = NodeError(f"The chat failed with {type(cause).__name__}. Check the plugins that it uses.")
        error.__cause__ = cause
    result = transcript.result(error) | remarks.to_json()
    return _Ending(result, place.ticket if place else _ticket_with_tokens(step, transcript), error)


def _ticket_with_tokens(step: Step[ChatParameters], transcript: Transcript) -> Any:
    """Add the tokens of all attempts to the item's ticket, if it has one. A plain chat has no store to count them."""
    ticket: Any = step.json.get(TICKET)
    match ticket:
        case {"turn": dict(turn)} if isinstance(earlier := turn.get("tokens", []), list):
            used = step.shared.setdefault((TICKET, "tokens", step.index), [])
            used += [call.with_id().model_dump() for call in transcript.used]
            return {**ticket, "turn": turn | {"tokens": [*earlier, *used]}} if used else ticket
    return ticket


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
    # An expression may pick tools by name. If it configures a tool, that counts as an edit.
    configured = not all(isinstance(entry, str) for entry in parameters.tools)
    edits = parameters.tool_overrides or (configured and step.pieces("tools"))
    if edits and not is_among(parameters.tool_editor_users, parameters.tool_editor_groups):
        raise AccessDenied(
            f"{who} may not edit this node's tools. Add them to toolEditorUsers or toolEditorGroups."
        )


class _SlowCall:
    """A call that outlasts its step. The store holds its state, so any process can collect the answer."""

    def __init__(self, step: Step[ChatParameters], handle: str, place: Place | None = None) -> None:
        self._step = step
        self._handle = handle
        self._place = place
        self._owner = step.execution.user.name if step.execution.user else ""
        self._began = time.monotonic()
        self._wait_seconds = (step.parameters.in_progress_after or 0) / 1000

    def start(self) -> Output:
        call = start(partial(_complete, self._step, self._place))
        if not wait([call], self._wait_seconds).done:
            try:
                with connected(self._step) as tembory:
                    self._put(tembory, None)
            except TemboryError as error:
                logger.warning("A slow chat call stays in its step, as its handle can't be stored: %s", error)
            else:
                start(partial(self._follow, call))
                return self._pending()
        return call.result().output(self._step)

    def poll(self) -> Output:
        ends = time.monotonic() + max(_POLL_SECONDS, self._wait_seconds)
        with connected(self._step) as tembory:
            while (stored := self._look(tembory)) is None:
                if (left := ends - time.monotonic()) <= 0:
                    return self._pending()
                time.sleep(min(left, _POLL_SECONDS))
        facts = dict(stored["result"].get("error", {}))
        error = TemboryError(facts.pop("message"), **facts) if facts else None
        return _Ending(**stored, error=error).output(self._step)

    def _pending(self) -> Output:
        return Answer({"inProgress": True, "handle": self._handle}, "inProgress").output(self._step)

    def _look(self, tembory: Tembory) -> dict[str, Any] | None:
        record = tembory.store.get_record(_KIND, self._handle[:_NAME_CHARS])
        if record is None or record.value["owner"] != self._owner:
            raise NotFound(
                "This handle is unknown, over a day old, erased, or another user's. "
                "Poll in the project that issued it, or remove it from the item to call the model again.",
                code="unknown_handle",
            )
        result = unseal(record.value["result"], self._handle)
        if result is None and record.age_seconds > record.value["lease_seconds"]:
            raise ModelError(
                "The process that made this call has died. Send the item again.", code="worker_died"
            )
        return result

    def _follow(self, call: Future[_Ending]) -> None:
        """Show that this process is alive until the call ends, and then store the result."""
        with connected(self._step) as tembory:
            while not wait([call], tembory.settings.lease_seconds / 3).done:
                with suppress(TemboryError):  # The next sign of life may get through.
                    self._put(tembory, None)
            try:
                self._put(tembory, call.result())
            except Exception as error:
                if getattr(error, "code", None) != "erased":
                    logger.error("The result of a slow chat call was not stored: %s", type(error).__name__)

    def _put(self, tembory: Tembory, ending: _Ending | None) -> None:
        sealed = ending and seal({"result": ending.result, "ticket": ending.ticket}, self._handle)
        value = {"owner": self._owner, "lease_seconds": tembory.settings.lease_seconds, "result": sealed}
        place = self._place
        conversation, user = (place.conversation.id, place.user) if place else (None, None)
        token = place.ticket.get("token") if place and place.ticket else None
        underway = Underway(token, time.monotonic() - self._began)
        tembory.store.put_record(
            _KIND, self._handle[:_NAME_CHARS], value, _KEPT_SECONDS, conversation, user, underway
        )
