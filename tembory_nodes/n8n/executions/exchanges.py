"""Tells which item each of an agent's model runs was for. The recording doesn't say."""

from collections.abc import Sequence
from dataclasses import dataclass

from tembory_nodes.n8n.executions.invocations import MEMORY, MODEL, TOOL, Invocation
from tembory_nodes.n8n.executions.prompts import Prompt
from tembory_nodes.n8n.executions.recording import Run
from tembory_nodes.n8n.frames.calls import error_of


@dataclass(frozen=True)
class Exchange:
    """One request to the model."""

    run: Run
    prompt: Prompt
    item: int
    tools_before: int
    """How many of the agent's tools had run by then."""
    memory: Run | None
    """The run that loaded the history in the prompt."""


def find_exchanges(invocation: Invocation, messages: Sequence[str | None]) -> list[Exchange]:
    """`messages` holds each item's input, where that is known."""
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
            prompt, last = Prompt.of(run), exchanges[-1] if exchanges else None
            expected = min(_next_item(last, prompt, tools, framed=bool(invocation.frame)), len(messages) - 1)
            item = _confirmed(expected, prompt, messages, items_of) if len(messages) > 1 else 0
            exchanges.append(Exchange(run, prompt, item, tools, memory))
    return exchanges


def _next_item(last: Exchange | None, prompt: Prompt, tools: int, *, framed: bool) -> int:
    """Agent 3 asks for every item in each pass. Older agents finish one item before they take the next."""
    if last is None:
        return 0
    if tools > last.tools_before:
        return 0 if framed else last.item
    retried = error_of(last.run.fields) and prompt == last.prompt
    added = prompt.text.removeprefix(last.prompt.text)
    continued = not framed and added.startswith("\nAI: ") and "\nHuman: " not in added
    return last.item if retried or continued else last.item + 1


def _confirmed(
    expected: int, prompt: Prompt, messages: Sequence[str | None], items_of: dict[str, list[int]]
) -> int:
    """With a batch size above 1 the items are asked at once, and only the prompt tells them apart."""
    message = messages[expected]
    if message is None or prompt.after(message) is not None:
        return expected
    asked = prompt.text.rpartition("\nHuman: ")[2].partition("\nAI: ")[0]
    return min(items_of.get(asked, [expected]), key=lambda item: abs(item - expected))
