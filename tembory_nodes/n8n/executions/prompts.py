"""An agent's recorded prompts: what each holds, and which item it was for, which the recording doesn't say."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tembory_nodes.contract.values import at_path
from tembory_nodes.n8n.executions.recording import MEMORY, MODEL, TOOL, Invocation, RecordedRun
from tembory_nodes.n8n.frames import ToolRequest, error_of, without_toolkit_name
from tembory_nodes.n8n.shapes import objects_at, text_at

Messages = Sequence[str | None]
"""The user's message of each item, or None where it is unknown."""

_HUMAN = "\nHuman: "
_CALLS = re.compile(r'\[\{"(?:id|name|type|args)":[^\n]*(?=\nTool: )')
_NEXT_MESSAGE = re.compile(r"\n(?:AI|Tool): ")
_decode = json.JSONDecoder().raw_decode


class Prompt(str):
    """`System: …`, `Human: …`, `AI: …` and `Tool: …`, each after a line break, with nothing escaped."""

    def after(self, message: str) -> str | None:
        """What follows this message, if it is the one that the agent is answering."""
        start = self.rfind(_HUMAN + message)
        if start < 0:
            return None
        rest = self[start + len(_HUMAN) + len(message) :]
        return rest if not rest or (rest.startswith("\nAI: ") and not _ends_a_turn(rest)) else None

    def last_message(self, known: Iterable[str], memory: RecordedRun | None) -> tuple[str | None, bool]:
        """The message that a first prompt ends in, and whether its start is certain.

        A message may itself contain a line that starts with "Human: ". The texts that the item is known
        to hold, or else the length of the loaded history, tell where it really starts.
        """
        if fitting := [text for text in known if self.endswith(_HUMAN + text)]:
            return max(fitting, key=len), True
        before, *messages = self.split(_HUMAN)
        if not messages:
            return None, False
        earlier = _messages_in_history(memory)
        if len(messages) <= earlier + 1:
            return messages[-1], True
        return (_HUMAN.join(messages[earlier:]) if memory or before else messages[-1]), False

    def requests(self, message: str | None) -> list[list[ToolRequest]]:
        """The calls made so far in answer to the message, one list per assistant message."""
        rest = self.after(message) if message is not None else None
        rest = self.rpartition(_HUMAN)[2] if rest is None else rest
        lines = (_requests_at(rest, found) for found in _CALLS.finditer(rest))
        return [line for line in lines if line]


def _ends_a_turn(rest: str) -> bool:
    """Whether `rest` holds a new user's message after an answer, and not just a tool's result that looks like one."""
    before, marker, _ = rest.partition(_HUMAN)
    return bool(marker) and before.rfind("\nAI: ") > before.rfind("\nTool: ")


def _messages_in_history(memory: RecordedRun | None) -> int:
    history = objects_at(memory.output, "chatHistory") if memory else []
    return sum(
        (at_path(message, "id", -1) == "HumanMessage")
        + (text_at(message, "kwargs", "content") or "").count(_HUMAN)
        for message in history
    )


def _requests_at(text: str, line: re.Match[str]) -> list[ToolRequest]:
    """The calls in the JSON list that ends the line. The model's words before it may hold JSON too."""
    for start in re.finditer(r'\[\{"(?:id|name|type|args)":', line[0]):
        try:
            calls, end = _decode(line[0], start.start())
        except (ValueError, RecursionError):
            continue
        if end == len(line[0]) and all(text_at(call, "name") and "args" in call for call in calls):
            requests = []
            for call, result in zip(calls, _results_at(text, line.end(), len(calls)), strict=True):
                arguments = without_toolkit_name(call["name"], call["args"])
                requests.append(ToolRequest(call["name"], arguments, text_at(call, "id"), observation=result))
            return requests
    return []


def _results_at(text: str, start: int, count: int) -> list[str | None]:
    results: list[str | None] = []
    while len(results) < count and text.startswith("\nTool: ", start):
        following = _NEXT_MESSAGE.search(text, start + 1)
        end = following.start() if following else len(text)
        results.append(text[start + len("\nTool: ") : end])
        start = end
    return results + [None] * (count - len(results))


@dataclass(frozen=True)
class Exchange:
    """One request to the model."""

    run: RecordedRun
    prompt: Prompt
    item: int
    tools_before: int
    """How many of the agent's tools had run by then."""
    memory: RecordedRun | None
    """The run that loaded the history in the prompt."""


def find_exchanges(invocation: Invocation, messages: Messages) -> list[Exchange]:
    exchanges: list[Exchange] = []
    tools, memory = 0, None
    items_of: dict[str, list[int]] = {}
    for item, message in enumerate(messages):
        if message:
            items_of.setdefault(message, []).append(item)
    for port, run in invocation.steps:
        if port == TOOL:
            tools += 1
        elif port == MEMORY and "chatHistory" in run.output:
            memory = run
        elif port == MODEL:
            prompt = Prompt("\n" + (text_at(run.input, "messages", 0) or ""))
            last = exchanges[-1] if exchanges else None
            expected = min(_next_item(last, prompt, tools, framed=bool(invocation.frame)), len(messages) - 1)
            item = _confirmed(expected, prompt, messages, items_of) if len(messages) > 1 else 0
            exchanges.append(Exchange(run, prompt, item, tools, memory))
    return exchanges


def _next_item(last: Exchange | None, prompt: Prompt, tools: int, *, framed: bool) -> int:
    """The item that a model call is probably for.

    Agent 3 calls the model for every item in each pass. Older agents finish one item before they take the
    next.
    """
    if last is None:
        return 0
    if tools > last.tools_before:
        return 0 if framed else last.item
    retried = error_of(last.run.fields) and prompt == last.prompt
    added = prompt.removeprefix(last.prompt)
    continued = not framed and added.startswith("\nAI: ") and _HUMAN not in added
    return last.item if retried or continued else last.item + 1


def _confirmed(expected: int, prompt: Prompt, messages: Messages, items_of: dict[str, list[int]]) -> int:
    """Check the guessed item against the prompt. With a batch size above 1, items call the model in any order."""
    message = messages[expected]
    if message is None or prompt.after(message) is not None:
        return expected
    asked = prompt.rpartition(_HUMAN)[2].partition("\nAI: ")[0]
    return min(items_of.get(asked, [expected]), key=lambda item: abs(item - expected))
