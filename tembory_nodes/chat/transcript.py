"""What has been said and done in one run of the node, and the result that describes it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tembory_nodes.chat.documents.attached import Document
from tembory_nodes.chat.history import to_messages
from tembory_nodes.chat.tools.runner import ToolAnswer
from tembory_nodes.contract.errors import TemboryError
from tembory_nodes.contract.turns import ToolCall, Turn
from tembory_nodes.memory.formats import layout_for
from tembory_nodes.memory.shown import with_call_ids
from tembory_nodes.messages.codecs import history
from tembory_nodes.messages.parts import present
from tembory_nodes.messages.replies.parsing import ParsedReply, parse_reply
from tembory_nodes.messages.types import Call, ChatReply, FinishReason, Item, Message
from tembory_nodes.store.types import StoredTurn


@dataclass
class Transcript:
    """It grows as the run goes, so an error's result still shows which tools ran."""

    system: Item | None = None
    entries: list[Item] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    """The entries as the model gets them."""
    calls: list[Item] = field(default_factory=list)
    ran: list[ToolCall] = field(default_factory=list)
    """The answered calls, as memory stores them."""
    text: str = ""
    parsed: ParsedReply | None = None
    finish_reason: FinishReason = "stop"
    input_tokens: int = 0
    output_tokens: int = 0
    duplicate: bool = False

    def resume(self, earlier: Sequence[Item]) -> None:
        self.messages += to_messages(earlier)
        self.entries += [entry for entry in earlier if entry["role"] != "system"]
        if texts := [entry for entry in earlier if entry["role"] == "system"]:
            self.system = texts[0] | {"text": "\n".join(dict.fromkeys(entry["text"] for entry in texts))}

    def instruct(self, system_prompt: str) -> None:
        """The node's own system prompt replaces the one in the history."""
        if system_prompt and system_prompt != self.system_prompt:
            self.system = _entry(Message("system", system_prompt))

    @property
    def system_prompt(self) -> str:
        return self.system["text"] if self.system else ""

    def ask(self, text: str, documents: Sequence[Document] = ()) -> None:
        ids, texts = [document.id for document in documents], [document.quoted() for document in documents]
        self.entries.append(_entry(Message("user", text)) | {"attachments": ids, "attachmentsTexts": texts})
        images = [document.image for document in documents if document.image]
        self.messages += [replace(said, images=images) for said in to_messages(self.entries[-1:])]

    def hear(self, reply: ChatReply) -> None:
        self.text, self.finish_reason = reply.text, reply.finish_reason
        self.input_tokens += reply.input_tokens
        self.output_tokens += reply.output_tokens
        self.messages.append(reply.message)
        self.entries.append(_entry(reply.message))
        self.calls += self.entries[-1]["toolCalls"]

    def answer(self, call: Call, answer: ToolAnswer, round: int) -> None:
        message = Message("tool", answer.text, call_id=call.id, is_error=answer.is_error)
        outcome: dict[str, Any] = {"result": answer.value} if answer.returned else {"error": answer.text}
        # The message that asked for a round's calls stands directly before the first answer.
        opaque = self.messages[-1].opaque
        metadata = present(opaque=opaque or None, guard=answer.blocked)
        fields = {
            "id": call.id,
            "round": round,
            "provider_fields": call.provider_fields,
            "metadata": metadata,
        }
        self.ran.append(ToolCall.parse({"name": call.name, "arguments": call.arguments, **fields, **outcome}))
        self.messages.append(message)
        if self.entries[-1]["role"] != "tool":
            self.entries.append(_entry(message) | {"toolResponses": []})
        self.entries[-1]["toolResponses"].append(history.tool_response(call.name, message))

    def repeat(self, first: Turn) -> None:
        """Answer a redelivered message as it was answered the first time."""
        entries = layout_for("history").turn(*with_call_ids([StoredTurn(0, 0, first)]))
        replies = [entry for entry in entries if entry["role"] != "user"]
        self.entries += replies
        self.calls += [call for entry in replies for call in entry.get("toolCalls", ())]
        self.text, self.duplicate = first.output, True

    def result(self, error: TemboryError | None = None) -> dict[str, Any]:
        """Nothing is parsed out of an answer that failed, so no part of it can pass for the whole."""
        parsed = ParsedReply([], [], []) if error else self.parsed or parse_reply(self.text)
        tokens = {"input": self.input_tokens, "output": self.output_tokens}
        return {
            "finishReason": self.finish_reason,
            "tokens": {**tokens, "total": sum(tokens.values())},
            "parsed": {"json": parsed.json, "xml": parsed.xml, "code": parsed.code},
            "text": self.text,
            "history": [self.system, *self.entries] if self.system else list(self.entries),
            "toolCalls": list(self.calls),
            **({"duplicate": True} if self.duplicate else {}),
            **({"error": error.to_json()} if error else {}),
        }


def _entry(message: Message) -> Item:
    return history.encode([replace(message, at=history.timestamp())])[0]
