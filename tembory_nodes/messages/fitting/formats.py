"""Where each format keeps an item's role, words, calls and results. Fitting looks at nothing else."""

from typing import Any

from tembory_nodes.messages.parts import ROLES, blocks_of, text_of
from tembory_nodes.messages.types import Item, Role


class Format:
    """The shape of Chat Completions. The subclasses say how each other format differs from it."""

    content = "content"
    call_id, result_id = "id", "tool_call_id"
    result = "content"
    joins_results = False
    """All results of a round stand in one item."""

    def role(self, item: Item) -> Role:
        return ROLES[item["role"]]

    def calls(self, item: Item) -> list[Item]:
        return item.get("tool_calls") or []

    def results(self, item: Item) -> list[Item]:
        return [item] if self.role(item) == "tool" else []

    def is_message(self, item: Item) -> bool:
        return True

    def say(self, role: Role, content: Any) -> Item:
        return {"role": role, self.content: content}

    def text(self, item: Item) -> str:
        return text_of(item.get(self.content))

    def text_block(self, text: str, role: Role) -> Item:
        return {"type": "text", "text": text}

    def blocks(self, item: Item) -> list[Any]:
        if isinstance(content := item.get(self.content) or [], str):
            return [self.text_block(content, self.role(item))] if content.strip() else []
        return list(content)

    def joined(self, first: Item, second: Item) -> Item:
        """Join two items into one. Two texts stay a text, since some servers take no blocks."""
        contents = [item.get(self.content) or "" for item in (first, second)]
        if all(isinstance(content, str) for content in contents):
            return (
                second
                | first
                | self._calls_of_second(second)
                | {self.content: "\n\n".join(filter(None, contents))}
            )
        return (
            second
            | first
            | self._calls_of_second(second)
            | {self.content: self.blocks(first) + self.blocks(second)}
        )

    def _calls_of_second(self, second: Item) -> Item:
        return {"tool_calls": second["tool_calls"]} if second.get("tool_calls") else {}


class LangChain(Format):
    """LangChain's messages, as dicts."""

    def role(self, item: Item) -> Role:
        return ROLES[item.get("role") or item["type"]]

    def say(self, role: Role, content: Any) -> Item:
        return {"type": {"user": "human", "assistant": "ai"}.get(role, role), "content": content}


class Responses(Format):
    call_id = result_id = "call_id"
    result = "output"

    def role(self, item: Item) -> Role:
        if "role" in item:
            return super().role(item)
        return "tool" if str(item.get("type")).endswith(("_output", "_response")) else "assistant"

    def calls(self, item: Item) -> list[Item]:
        return [item] if item.get("type") in ("function_call", "custom_tool_call") else []

    def results(self, item: Item) -> list[Item]:
        return [item] if item.get("type") in ("function_call_output", "custom_tool_call_output") else []

    def is_message(self, item: Item) -> bool:
        return "role" in item

    def text_block(self, text: str, role: Role) -> Item:
        if role == "assistant":
            return {"type": "output_text", "text": text, "annotations": []}
        return {"type": "input_text", "text": text}


class Anthropic(Format):
    result_id = "tool_use_id"
    joins_results = True

    def role(self, item: Item) -> Role:
        return "tool" if self.results(item) else super().role(item)

    def calls(self, item: Item) -> list[Item]:
        return blocks_of(item.get("content"), "tool_use")

    def results(self, item: Item) -> list[Item]:
        return blocks_of(item.get("content"), "tool_result")

    def joined(self, first: Item, second: Item) -> Item:
        if self.role(first) == "system":
            return super().joined(first, second)
        blocks = self.blocks(first) + self.blocks(second)
        return first | {"content": sorted(blocks, key=lambda block: block.get("type") != "tool_result")}


class Gemini(Format):
    """Gemini's API reads a field in camelCase or snake_case, and an item without a role is the user's."""

    content = "parts"
    result_id = "id"
    result = "response"
    joins_results = True

    def role(self, item: Item) -> Role:
        role = item.get("role") or "user"
        return "tool" if self.results(item) else "assistant" if role == "model" else ROLES[role]

    def calls(self, item: Item) -> list[Item]:
        return self._found(item, "functionCall", "function_call")

    def results(self, item: Item) -> list[Item]:
        return self._found(item, "functionResponse", "function_response")

    def _found(self, item: Item, *names: str) -> list[Item]:
        return [part[name] for part in item.get("parts") or () for name in names if part.get(name)]

    def say(self, role: Role, content: Any) -> Item:
        parts = [{"text": content}] if isinstance(content, str) else content
        return {"role": "model" if role == "assistant" else role, "parts": parts}

    def text(self, item: Item) -> str:
        return text_of([part for part in item.get("parts") or () if not part.get("thought")])


FORMATS = {
    "chat": Format(),
    "langchain": LangChain(),
    # Pydantic AI's history is fitted in the shape of Chat Completions, but has no place for others'
    # reasoning.
    "pydantic-ai": Format(),
    "responses": Responses(),
    "anthropic": Anthropic(),
    "gemini": Gemini(),
}


def current_turn_start(items: list[Item], format: Format) -> int:
    """Where the user's last message stands. The turn that is being answered begins there."""
    return next((at for at in reversed(range(len(items))) if format.role(items[at]) == "user"), 0)
