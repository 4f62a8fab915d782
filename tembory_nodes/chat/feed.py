"""What a caller who streams is told while an item is being answered."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from tembory_nodes.chat.tools.tool_list import ToolAnswer
from tembory_nodes.messages.types import Call

Event = dict[str, Any]


class Feed:
    """Sends one item's events. The `text` events since the last event of another type add up to the reply."""

    def __init__(self, emit: Callable[[Event], None], item: int) -> None:
        self._emit, self._item = emit, item
        self._shown: list[str] = []

    @contextmanager
    def listening(self) -> Iterator[Callable[[str], None]]:
        """A callback for the text of a model call in another thread. After the block, calling it cancels that call."""
        lock, is_over = threading.Lock(), False

        def on_text(text: str) -> None:
            with lock:
                if is_over:
                    raise asyncio.CancelledError
                self._show(text)

        try:
            yield on_text
        finally:
            with lock:
                is_over = True

    def settle(self, reply: str) -> None:
        """Send what is missing of the reply. If it does not go on from what was sent, take that back first."""
        shown = "".join(self._shown)
        if not reply.startswith(shown):
            self._interrupt("reset")
            shown = ""
        self._show(reply[len(shown) :])

    def tool_call(self, call: Call) -> None:
        self._interrupt("tool_call", id=call.id, name=call.name, arguments=call.arguments)

    def tool_result(self, call: Call, answer: ToolAnswer) -> None:
        outcome = {"result": answer.value, "isError": answer.is_error, "guard": answer.blocked}
        self._interrupt("tool_result", id=call.id, name=call.name, **outcome)

    def _show(self, text: str) -> None:
        if text:
            self._shown.append(text)
            self._emit({"type": "text", "text": text, "item": self._item})

    def _interrupt(self, kind: str, **fields: Any) -> None:
        self._shown.clear()
        self._emit({"type": kind, **deepcopy(fields), "item": self._item})  # The caller may change its copy.
