"""What OpenAI's two APIs share: tools, the list of models, and errors."""

from collections.abc import Iterator

from tembory_nodes.gateway.proxy.dialects.base import Dialect, objects_in
from tembory_nodes.messages.types import Item
from tembory_nodes.providers.presets import Preset


class OpenAI(Dialect):
    def tools(self, body: Item) -> Iterator[Item]:
        """Chat Completions puts a tool's fields under its type, and Responses may group tools in a namespace."""
        for tool in objects_in(body.get("tools")):
            if "tools" in tool:
                yield from self.tools(tool)
            else:
                yield from objects_in([tool.get("function") or tool.get("custom") or tool])

    def is_forced(self, body: Item) -> bool:
        choice = body.get("tool_choice")
        return choice == "required" or (isinstance(choice, dict) and choice.get("type") != "allowed_tools")

    def unforced(self, body: Item) -> Item:
        return body | {"tool_choice": "auto"}

    def models(self, preset: Preset) -> Item:
        model = {"id": preset.model, "object": "model", "created": 0, "owned_by": preset.provider}
        return {"object": "list", "data": [model] if preset.model else []}

    def error(self, status: int, details: Item) -> Item:
        return {"error": details}

    def is_error(self, body: Item) -> bool:
        return isinstance(body.get("error"), dict)
