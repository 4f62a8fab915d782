"""One run of a LangChain agent, as an open turn."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import ToolMessage
from langgraph.errors import GraphBubbleUp
from typing_extensions import TypedDict

from tembory_nodes.client import Conversation, OpenTurn, Tembory
from tembory_nodes.contract.errors import TemboryError
from tembory_nodes.contract.values import as_text, to_json_value
from tembory_nodes.engines.drafts import Drafts
from tembory_nodes.engines.frameworks import in_thread
from tembory_nodes.engines.langchain.messages import since, turn_of, with_memory
from tembory_nodes.guard.failures import describe
from tembory_nodes.guard.heartbeat import renewing

logger = logging.getLogger(__name__)


class Progress(TypedDict, total=False):
    """Lives in the agent's state, so a run that was paused can go on in any process."""

    run: str
    key: str
    first: str | None
    last_input: str | None
    context: list[Any]
    """Present while the turn is open. It stays fixed through the turn's rounds."""


@dataclass(frozen=True)
class Run:
    """No hook spans a run, so each step takes the conversation's lease anew. A paused run lets it expire."""

    tembory: Tembory
    chat: Conversation
    progress: Progress
    messages: list[Any]

    def hold(self) -> OpenTurn:
        seconds = self.tembory.settings.lease_seconds
        return self.chat.open_turn(
            "", key=self.progress["key"], holder=self.progress["run"], lease_seconds=seconds
        )

    def remembering(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        first, context = self.progress["first"], self.progress["context"]
        return request.override(**with_memory(request.system_message, request.messages, first, context))

    def save(self) -> None:
        self.hold()
        self._drafts.save(self.progress["run"], turn_of(self._live))

    def finish(self, structured: Any) -> None:
        turn, last = turn_of(self._live), self.messages[-1]
        if isinstance(last, ToolMessage):  # A tool or a schema gave the answer.
            answer = last.text if structured is None else as_text(to_json_value(structured))
            turn = turn.model_copy(update={"output": str(answer)})
        held = self.hold()
        # While the lease is held, or the next run would store this draft as a failed turn.
        self._drafts.discard(self.progress["run"])
        if not held.duplicate:
            held.input, held.output, held.tools = turn.input, turn.output, turn.tools
            try:
                held.finish()
            except TemboryError as error:
                self._stop(error)
                raise

    @contextmanager
    def step(self) -> Iterator[None]:
        try:
            with self._renewing():
                yield
        except BaseException as error:
            self._stop(error)
            raise

    @asynccontextmanager
    async def astep(self) -> AsyncIterator[None]:
        try:
            with self._renewing():
                yield
        except BaseException as error:
            await asyncio.shield(in_thread(self._stop, error))
            raise

    @property
    def _live(self) -> list[Any]:
        return since(self.messages, self.progress["first"])

    @property
    def _drafts(self) -> Drafts:
        return Drafts(self.tembory, self.chat)

    def _renewing(self) -> AbstractContextManager[None]:
        def renew() -> None:
            self.hold()

        return renewing(renew, self.tembory.settings.lease_seconds)

    def _stop(self, error: BaseException) -> None:
        try:
            held = self.hold()
            try:
                if not isinstance(error, GraphBubbleUp):  # That is a pause, and the turn will go on.
                    self._drafts.fail(self.progress["run"], turn_of(self._live), describe(error))
            finally:
                held.release()
        except TemboryError as failure:  # The caller needs its own exception, not this one.
            logger.warning("A failed turn was not stored: %s", failure)
