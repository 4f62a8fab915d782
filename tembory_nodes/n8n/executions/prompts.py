"""A recorded prompt: one string of `System: …`, `Human: …`, `AI: …` and `Tool: …`, with nothing escaped."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass

from tembory_nodes.contract.values import at_path
from tembory_nodes.n8n.executions.recording import Run
from tembory_nodes.n8n.frames.calls import Request, without_toolkit_name
from tembory_nodes.n8n.frames.shapes import objects_at, text_at

_HUMAN = "\nHuman: "
_CALLS = re.compile(r'\[\{"(?:id|name|type|args)":[^\n]*(?=\nTool: )')
_NEXT_MESSAGE = re.compile(r"\n(?:AI|Tool): ")
_decode = json.JSONDecoder().raw_decode


@dataclass(frozen=True)
class Prompt:
    text: str
    """Starts with a line break, like each message in it."""

    @classmethod
    def of(cls, model: Run) -> "Prompt":
        return cls("\n" + (text_at(model.input, "messages", 0) or ""))

    def after(self, message: str) -> str | None:
        """What follows this message, if it is the one that the agent is answering."""
        start = self.text.rfind(_HUMAN + message)
        if start < 0:
            return None
        rest = self.text[start + len(_HUMAN) + len(message) :]
        return rest if not rest or (rest.startswith("\nAI: ") and not _ends_a_turn(rest)) else None

    def last_message(self, known: Iterable[str], memory: Run | None) -> tuple[str | None, bool]:
        """The message that a first prompt ends in, and whether its start is certain.

        A message may itself contain a line that starts with "Human: ". The texts that the item is known
        to hold, or else the length of the loaded history, tell where it really starts.
        """
        if fitting := [text for text in known if self.text.endswith(_HUMAN + text)]:
            return max(fitting, key=len), True
        before, *messages = self.text.split(_HUMAN)
        if not messages:
            return None, False
        earlier = _messages_in_history(memory)
        if len(messages) <= earlier + 1:
            return messages[-1], True
        return (_HUMAN.join(messages[earlier:]) if memory or before else messages[-1]), False

    def requests(self, message: str | None) -> list[list[Request]]:
        """The calls made so far in answer to the message, one list per assistant message."""
        rest = self.after(message) if message is not None else None
        rest = self.text.rpartition(_HUMAN)[2] if rest is None else rest
        lines = (_requests_at(rest, found) for found in _CALLS.finditer(rest))
        return [line for line in lines if line]


def _ends_a_turn(rest: str) -> bool:
    """Whether a new message follows an answer, as against a tool's result that only looks like one."""
    before, marker, _ = rest.partition(_HUMAN)
    return bool(marker) and before.rfind("\nAI: ") > before.rfind("\nTool: ")


def _messages_in_history(memory: Run | None) -> int:
    history = objects_at(memory.output, "chatHistory") if memory else []
    return sum(
        (at_path(message, "id", -1) == "HumanMessage")
        + (text_at(message, "kwargs", "content") or "").count(_HUMAN)
        for message in history
    )


def _requests_at(text: str, line: re.Match[str]) -> list[Request]:
    """The list that ends the line. Before it may stand the model's own words, with JSON in them."""
    for start in re.finditer(r'\[\{"(?:id|name|type|args)":', line[0]):
        try:
            calls, end = _decode(line[0], start.start())
        except (ValueError, RecursionError):
            continue
        if end == len(line[0]) and all(text_at(call, "name") and "args" in call for call in calls):
            results = _results_at(text, line.end(), len(calls))
            return [
                Request(
                    call["name"],
                    without_toolkit_name(call["name"], call["args"]),
                    text_at(call, "id"),
                    0,
                    result,
                )
                for call, result in zip(calls, results, strict=True)
            ]
    return []


def _results_at(text: str, start: int, count: int) -> list[str | None]:
    results: list[str | None] = []
    while len(results) < count and text.startswith("\nTool: ", start):
        following = _NEXT_MESSAGE.search(text, start + 1)
        end = following.start() if following else len(text)
        results.append(text[start + len("\nTool: ") : end])
        start = end
    return results + [None] * (count - len(results))


def answer_of(model: Run) -> str | None:
    return text_at(model.output, "response", "generations", 0, 0, "text")
