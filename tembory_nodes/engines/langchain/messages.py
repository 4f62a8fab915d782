"""Finds the current turn among an agent's messages, and puts memory in place of the earlier ones."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import dropwhile
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
    messages_from_dict,
)

from tembory_nodes.client.bursts import around
from tembory_nodes.contract.turns import Role, Turn
from tembory_nodes.messages.codecs import langchain
from tembory_nodes.messages.fitting import fit
from tembory_nodes.messages.parts import framed
from tembory_nodes.messages.turns import exchanges, turn_from, turns_from
from tembory_nodes.messages.types import Message

_MESSAGES_COMPARED = 100


def turn_start(messages: Sequence[AnyMessage], last_seen: str | None) -> int:
    """The index at which the user's latest unbroken series of messages starts.

    The search stops at `last_seen`, the previous turn's message, which is adjacent if that turn got no
    answer.
    """
    start = max((i for i, message in enumerate(messages) if isinstance(message, HumanMessage)), default=0)
    while start and isinstance(messages[start - 1], HumanMessage) and messages[start - 1].id != last_seen:
        start -= 1
    return start


def since(messages: Sequence[AnyMessage], progress: Mapping[str, Any]) -> list[AnyMessage]:
    """The messages of the current turn, even if other middleware has trimmed its first one away."""
    ids, skipped = [message.id for message in messages], set(progress.get("skipped", ()))
    start = ids.index(progress["first"]) if progress["first"] in ids else turn_start(messages, None)
    return [message for message in messages[start:] if message.id not in skipped]


def added_by_hand(earlier: Sequence[AnyMessage], progress: Mapping[str, Any]) -> list[AnyMessage]:
    """The messages that the application has added with `update_state` since the previous run."""
    ids = [message.id for message in earlier]
    if last := progress.get("last_message"):
        return list(earlier[ids.index(last) + 1 :]) if last in ids else []
    if not (asked := progress.get("last_input")) or asked not in ids:
        return []
    # The previous run did not end, or an older release ran it and did not record its last message.
    return list(dropwhile(_is_of_a_run, earlier[ids.index(asked) + 1 :]))


def _is_of_a_run(message: AnyMessage) -> bool:
    is_generated = isinstance(message, AIMessage) and (message.response_metadata or message.tool_calls)
    return bool(is_generated) or isinstance(message, ToolMessage)


def lone_turns(messages: Sequence[AnyMessage]) -> Iterator[tuple[str, Turn]]:
    """A turn for each message that was added by hand, with the message's id. A reply with a name is from
    staff.
    """
    # A tool's result must stay in one turn with its call.
    if any(isinstance(message, ToolMessage) for message in messages):
        yield from ((f"{messages[0].id}:{number}", turn) for number, turn in enumerate(turns_of(messages)))
        return
    for message in messages:
        if not (text := str(message.text)).strip():
            continue
        if isinstance(message, HumanMessage):
            yield str(message.id), Turn(role="user", input=text)
        elif isinstance(message, AIMessage):
            role: Role = "staff" if message.name else "assistant"
            yield str(message.id), Turn(role=role, author=message.name or None, output=text)


def within(own: Sequence[AnyMessage], burst: str) -> list[AnyMessage]:
    """`own`, with the burst's other texts added around the user's messages. `burst` is the whole joined text."""
    before, after = around(turn_of(own).input, burst)
    asked = [place for place, message in enumerate(own) if isinstance(message, HumanMessage)]
    changed = list(own)
    for place, texts in ((asked[0], (before, "")), (asked[-1], ("", after))):
        changed[place] = changed[place].model_copy(update={"content": framed(changed[place].content, *texts)})
    return changed


def last_exchanges(messages: Sequence[AnyMessage], count: int) -> list[Turn]:
    """The last `count` turns in the form in which the proxy's clients send them: with only the model's final
    text.
    """
    groups = [group for group in exchanges(_spoken(messages[-_MESSAGES_COMPARED:])) if group][-count:]
    return [
        turn_from(group).model_copy(
            update={"output": group[-1].text if group[-1].role == "assistant" else ""}
        )
        for group in groups
    ]


def turns_of(messages: Sequence[AnyMessage]) -> list[Turn]:
    return turns_from(_spoken(messages))


def turn_of(messages: Sequence[AnyMessage]) -> Turn:
    return turn_from(_spoken(messages))


def _spoken(messages: Sequence[AnyMessage]) -> list[Message]:
    return langchain.decode(
        one for one in messages if isinstance(one, HumanMessage | AIMessage | ToolMessage)
    )


def with_memory(
    request: ModelRequest[Any], progress: Mapping[str, Any], marks: bool = True
) -> ModelRequest[Any]:
    """The request with memory's context, fitted to its model. `marks` allows Anthropic's cache marks."""
    live = since(request.messages, progress)
    earlier = [one for one in request.messages if isinstance(one, SystemMessage) and one not in live]
    given = [
        *filter(None, [request.system_message]),
        *earlier,
        *convert_to_messages(progress["context"]),
        *live,
    ]
    items = [dict(vars(message)) for message in given]
    unchanged = {id(item): message for item, message in zip(items, given, strict=True)}
    about = request.model._get_ls_params() if hasattr(request.model, "_get_ls_params") else {}
    provider = about.get("ls_provider", "") if marks else ""
    rest = {"tools": [tool if isinstance(tool, dict) else {"name": tool.name} for tool in request.tools]}
    fitted: list[Any] = [
        unchanged.get(id(item)) or messages_from_dict([{"type": item["type"], "data": item}])[0]
        for item in fit(
            items, "langchain", about.get("ls_model_name") or "", provider, rest | request.model_settings
        )
    ]
    system = fitted.pop(0) if fitted and isinstance(fitted[0], SystemMessage) else None
    return request.override(system_message=system, messages=fitted)
