"""The events of OpenAI's Responses API."""

from tembory_nodes.messages.streams.base import Piece
from tembory_nodes.messages.types import Item

ENDINGS = ("response.completed", "response.incomplete")


class ResponsesGathering:
    def __init__(self) -> None:
        self._done: list[Item] = []
        self._ended: Item | None = None
        self._is_commentary = False

    def add(self, event: Item) -> list[Piece]:
        match event["type"]:
            case "response.output_item.added":
                self._is_commentary = event["item"].get("phase") == "commentary"
            case "response.output_text.delta":
                return [Piece("reasoning" if self._is_commentary else "text", event["delta"])]
            case "response.reasoning_text.delta" | "response.reasoning_summary_text.delta":
                return [Piece("reasoning", event["delta"])]
            case "response.output_item.done":
                self._done.append(event["item"])
            case kind if kind in ENDINGS:
                self._ended = event["response"]
        return []

    def body(self) -> Item | None:
        return self._ended and self._ended | {"output": self._ended.get("output") or self._done}
