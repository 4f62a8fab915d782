"""The chunks of Chat Completions."""

from collections import defaultdict
from itertools import groupby
from typing import Any

from tembory_nodes.contract.values import as_text
from tembory_nodes.messages.parts import blocks_of, filled, present, text_of
from tembory_nodes.messages.streams.base import DONE, Piece
from tembory_nodes.messages.types import Item


class ChatGathering:
    def __init__(self) -> None:
        self.head: Item = {}
        self.parts: defaultdict[str, list[Any]] = defaultdict(list)
        self.calls: list[tuple[Item, list[str]]] = []
        self.by_index: dict[Any, tuple[Item, list[str]]] = {}
        self.ending: str | None = None

    def add(self, event: Item) -> list[Piece]:
        if event is DONE:  # Some servers give no finish reason.
            has_reply = bool(self.parts or self.calls)
            self.ending = self.ending or ("tool_calls" if self.calls else "stop" if has_reply else None)
            return []
        self.head |= present(**event)
        if not event.get("choices"):
            return []
        choice = event["choices"][0]
        delta = choice.get("delta") or {}
        for name, value in filled(delta, "role", "tool_calls").items():
            self.parts[name].append(value)
        for fragment in delta.get("tool_calls") or []:
            self._add_fragment(fragment)
        self.ending = choice.get("finish_reason") or self.ending
        pieces = Piece("reasoning", reasoning_of(delta)), Piece("text", text_of(delta.get("content"), ""))
        return [piece for piece in pieces if piece.text]

    def _add_fragment(self, fragment: Item) -> None:
        kind, key = ("custom", "input") if fragment.get("custom") else ("function", "arguments")
        asked = fragment.get(kind) or {}
        index = fragment.get("index")
        if index not in self.by_index or _starts_another(fragment, self.by_index[index][0], asked):
            self.by_index[index] = ({"type": kind, kind: {}}, [])
            self.calls.append(self.by_index[index])
        call, pieces = self.by_index[index]
        call |= filled(fragment, "index", kind)
        if asked.get("name"):
            call[kind]["name"] = asked["name"]
        pieces.append(as_text(asked.get(key) or ""))

    def body(self) -> Item | None:
        if self.ending in (None, "error"):
            return None
        message: Item = {"role": "assistant", "content": None}
        message |= {name: _joined(values) for name, values in self.parts.items()}
        if isinstance(details := message.get("reasoning_details"), list):
            message["reasoning_details"] = _whole_details(details)
        for call, pieces in self.calls:
            kind, key = ("custom", "input") if "custom" in call else ("function", "arguments")
            call[kind][key] = "".join(pieces)
        calls = {"tool_calls": [call for call, _ in self.calls]} if self.calls else {}
        choice = {"index": 0, "message": message | calls, "finish_reason": self.ending}
        return self.head | {"object": "chat.completion", "choices": [choice]}


def reasoning_of(message: Item) -> str:
    """The reasoning in a message or a delta. Servers name the field differently, and Mistral uses the content."""
    if text := message.get("reasoning_content") or message.get("reasoning"):
        return text_of(text)
    blocks = blocks_of(message.get("reasoning_details"), "reasoning.text", "reasoning.summary")
    blocks += blocks_of(message.get("content"), "thinking")
    return "".join(
        text_of(one.get("thinking") or one.get("text") or one.get("summary"), "") for one in blocks
    )


def _starts_another(fragment: Item, call: Item, asked: Item) -> bool:
    """Whether the fragment starts a new call. Some servers give calls no index, or all the same one."""
    if not asked.get("name"):
        return False
    return fragment["id"] != call.get("id") if fragment.get("id") else fragment.get("index") is None


def _joined(values: list[Any]) -> Any:
    if all(isinstance(value, str) for value in values):
        return "".join(values)
    if all(isinstance(value, list) for value in values):
        return [entry for value in values for entry in value]
    if all(isinstance(value, str | list) for value in values):  # Mistral's thinking chunks, then plain text.
        runs = [(is_text, list(run)) for is_text, run in groupby(values, lambda one: isinstance(one, str))]
        return _joined(
            [[{"type": "text", "text": "".join(run)}] if is_text else _joined(run) for is_text, run in runs]
        )
    return values[-1]


def _whole_details(entries: list[Item]) -> list[Item]:
    """OpenRouter streams a block of reasoning in pieces, and its signature covers the whole text."""
    whole: list[Item] = []
    for entry in entries:
        last = whole[-1] if whole else {}
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(entry.get("type", ""))
        is_same_block = all(last.get(name) == entry.get(name) for name in ("type", "index"))
        if key and is_same_block and not last.get("signature"):
            whole[-1] = last | filled(entry) | {key: (last.get(key) or "") + (entry.get(key) or "")}
        else:
            whole.append(entry)
    return whole
