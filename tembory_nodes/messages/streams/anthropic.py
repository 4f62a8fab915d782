"""The events of Anthropic's Messages API."""

from collections import defaultdict
from typing import Any

from tembory_nodes.messages.parts import present, read_arguments, without
from tembory_nodes.messages.streams.base import Piece
from tembory_nodes.messages.types import Item


class AnthropicGathering:
    def __init__(self) -> None:
        self._message: Item = {}
        self._blocks: dict[int, Item] = {}
        self._texts: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        """The pieces of each block's fields."""

    def add(self, event: Item) -> list[Piece]:
        match event["type"]:
            case "message_start":
                self._message = dict(event["message"])
            case "content_block_start":
                self._blocks[event["index"]] = block = dict(event["content_block"])
                return _pieces(block)
            case "content_block_delta":
                self._add_delta(event["index"], event["delta"])
                return _pieces(event["delta"])
            case "message_delta":  # Its counts are running totals.
                usage = (self._message.get("usage") or {}) | present(**event.get("usage") or {})
                self._message |= without(event, "type", "delta") | event["delta"] | {"usage": usage}
        return []

    def _add_delta(self, index: int, delta: Item) -> None:
        block = self._blocks[index]
        for name, value in without(delta, "type").items():
            if name == "citation":
                block["citations"] = [*(block.get("citations") or ()), value]
            elif isinstance(value, str):
                self._texts[index, name].append(value)

    def body(self) -> Item | None:
        if not self._message.get("stop_reason"):
            return None
        blocks = {index: dict(block) for index, block in self._blocks.items()}
        for (index, name), pieces in self._texts.items():
            block, text = blocks[index], "".join(pieces)
            if name != "partial_json":
                block[name] = (block.get(name) or "") + text
            elif text:
                block["input"] = read_arguments(text)
        return self._message | {"content": list(blocks.values())}


def _pieces(fields: dict[str, Any]) -> list[Piece]:
    pieces = Piece("reasoning", fields.get("thinking") or ""), Piece("text", fields.get("text") or "")
    return [piece for piece in pieces if piece.text]
