"""A plain list of messages as turns: OpenAI's, Anthropic's, LangChain's dicts or the chat node's history."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.contract.turns import Turn
from tembory_nodes.contract.values import as_text
from tembory_nodes.providers import context_ids

Message = dict[str, Any]

_ROLES = {
    "user": "user", "human": "user", "assistant": "assistant", "ai": "assistant", "tool": "tool",
    "function": "tool", "system": "system", "developer": "system",
}  # fmt: skip
_CALL_KEYS = {"id", "type", "function", "index", "name", "args", "arguments", "input", "contextId"}


@dataclass
class _Draft:
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    calls: list[dict[str, Any]] = field(default_factory=list)
    at: Any = None
    rounds: int = 0

    def answer(self, call_id: Any, text: Any, is_error: Any) -> None:
        """Ids may be missing or repeat, so a result goes to the first call of that id that has none."""
        waiting = [call for call in self.calls if "result" not in call and "error" not in call]
        call = next((call for call in waiting if call_id is None or call["id"] in (str(call_id), None)), None)
        if call is None:  # The list began after the call, as a trimmed history does.
            self.calls.append(
                call := {"name": "unknown", "id": call_id and str(call_id), "round": self.rounds}
            )
        call["error" if is_error else "result"] = as_text(text) if is_error else text

    def turn(self) -> Turn:
        fields = {"input": "\n".join(self.inputs), "output": "\n".join(self.outputs), "tools": self.calls}
        return Turn.parse(fields | {"at": self.at}, "messages")


def turns_from_messages(messages: list[Any]) -> list[Turn]:
    """A user message after an answer starts a new turn. System messages belong to no turn."""
    if not isinstance(messages, list):
        raise InvalidInput(f"Expected a list of messages, not a {type(messages).__name__}.")
    drafts = [_Draft()]
    for index, message in enumerate(messages):
        try:
            _add(drafts, message)
        except (AttributeError, KeyError, TypeError):
            raise InvalidInput(
                f"Message {index} can't be read. Each needs a role (user, assistant, tool or system) and "
                "its content, and each tool call a name."
            ) from None
    return [draft.turn() for draft in drafts if draft.inputs or draft.outputs or draft.calls]


def _add(drafts: list[_Draft], message: Message) -> None:
    if isinstance(message.get("data"), dict):  # LangChain's stored form
        message = {**message["data"], "type": message["type"]}
    role = _ROLES[str(message.get("role") or message["type"]).lower()]
    content = message.get("content", message.get("text"))
    blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
    draft = drafts[-1]
    if role == "assistant":
        _add_reply(draft, message, _text(content), blocks)
    elif role == "tool":
        _add_results(draft, message, content)
    elif role == "user":
        results = [block for block in blocks if block.get("type") == "tool_result"]
        for block in results:
            draft.answer(block.get("tool_use_id"), _text(block.get("content")), block.get("is_error"))
        if _text(content) or not results:
            if draft.outputs or draft.calls:
                drafts.append(draft := _Draft())
            draft.inputs.append(_text(content))
            draft.at = draft.at or message.get("dateTime")


def _add_reply(draft: _Draft, message: Message, text: str, blocks: list[Message]) -> None:
    requests = message.get("tool_calls") or message.get("toolCalls")
    requests = requests or [block for block in blocks if block.get("type") == "tool_use"]
    draft.calls += [_call(request, draft.rounds) for request in requests]
    draft.rounds += bool(requests)
    if text or not requests:
        draft.outputs.append(text)


def _add_results(draft: _Draft, message: Message, content: Any) -> None:
    for entry in message.get("toolResponses") or ():
        draft.answer(
            entry.get("id"), _text(entry["response"].get("content")), entry["response"].get("isError")
        )
    if "toolResponses" not in message:
        is_blocks = isinstance(content, list) and all(
            isinstance(block, dict) and "text" in block for block in content
        )
        result = _text(content) if is_blocks and content else content
        draft.answer(message.get("tool_call_id"), result, message.get("status") == "error")


def _call(request: Message, round: int) -> dict[str, Any]:
    body = request.get("function") or request
    arguments: Any = next((body[name] for name in ("arguments", "args", "input") if name in body), {})
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):  # What the model wrote is kept, even if it is no JSON.
            arguments = json.loads(arguments or "{}")
    opaque = {
        name: value for name, value in request.items() if name not in _CALL_KEYS and "function" in request
    }
    return {
        "name": body["name"],
        "arguments": arguments,
        "id": None if request.get("id") is None else str(request["id"]),
        "round": round,
        "provider_fields": opaque or context_ids.unpack(request.get("contextId"))[0],
    }


def _text(content: Any) -> str:
    if not isinstance(content, list):
        return "" if content is None else as_text(content)
    parts = (block if isinstance(block, str) else block.get("text") for block in content)
    return "\n".join(part for part in parts if part)
