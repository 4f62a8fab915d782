"""The chunks of Gemini's streamGenerateContent."""

from itertools import groupby

from tembory_nodes.contract.values import at_path
from tembory_nodes.messages.parts import without
from tembory_nodes.messages.streams.base import DONE, Piece
from tembory_nodes.messages.types import Item


def parts_of(body: Item) -> list[Item]:
    """The parts of a reply or a chunk. One that was blocked has none."""
    return list(at_path(body, "candidates.0.content.parts") or ())


class GeminiGathering:
    def __init__(self) -> None:
        self._head: Item = {}
        self._candidate: Item = {}
        self._parts: list[Item] = []

    def add(self, event: Item) -> list[Piece]:
        if event is DONE:
            return []
        self._head |= without(event, "candidates")  # Its counts are running totals.
        self._candidate |= without(at_path(event, "candidates.0") or {}, "content")
        parts = [part for part in parts_of(event) if part != {"text": ""}]
        self._parts += parts
        said = (part for part in parts if part.get("text"))
        return [Piece("reasoning" if part.get("thought") else "text", part["text"]) for part in said]

    def body(self) -> Item | None:
        if not self._candidate.get("finishReason"):
            return self._head if at_path(self._head, "promptFeedback.blockReason") else None
        parts: list[Item] = []
        for kind, run in groupby(self._parts, _kind_of_text):
            pieces = list(run)
            parts += [pieces[0] | {"text": "".join(one["text"] for one in pieces)}] if kind else pieces
        return self._head | {"candidates": [{"content": {"role": "model", "parts": parts}} | self._candidate]}


def _kind_of_text(part: Item) -> str | None:
    """The kind by which text parts are joined, or None for a part that must stay alone, such as a signed one."""
    if "text" not in part or without(part, "text", "thought"):
        return None
    return "thought" if part.get("thought") else "answer"
