"""The agent that every entry plays: three tools with side effects, and a model that follows a plan."""

import json
from dataclasses import dataclass
from pathlib import Path

from tembory_nodes.testing import Call, ScriptedModel

POLICIES = {"book": {"resetBy": ["cancel"]}, "cancel": {"resetBy": ["book"]}, "refund": {"approval": True}}
BOOK, CANCEL, REFUND = (Call(name, {"item": "A-1"}) for name in ("book", "cancel", "refund"))


@dataclass
class Desk:
    """All that a driver needs, as plain values, so that another process can be given it."""

    model_url: str
    effects_file: str
    gateway_url: str
    gateway_key: str
    conversation: str = "test-chat"
    padding: int = 0
    """So many characters are added to each tool's result."""
    merge_seconds: float | None = None
    may_hand_over: bool = False

    @property
    def effects(self):
        return Path(self.effects_file).read_text().split()

    @property
    def tools(self):
        def tool(name):
            def act(item: str) -> str:
                with Path(self.effects_file).open("a") as file:
                    file.write(f"{name}\n")
                return f"Done with {item}." + "." * self.padding

            act.__name__, act.__doc__ = name, f"To {name} an item."
            return act

        return {name: tool(name) for name in POLICIES}

    def action(self, name, arguments):
        return lambda claim: self.tools[name](**arguments)


class Model:
    """`plans` gives the steps for each message. A step that is a function is called when its turn comes."""

    def __init__(self):
        self.plans = {}
        self.server = ScriptedModel(self._next)
        self.requests = self.server.requests

    def prompts(self, text):
        """What the model was sent for this message, one text per request."""
        asked = (request for request in self.requests if self._place(request)[0] == text)
        return [
            json.dumps([one.body.get("system"), one.body.get("systemInstruction"), one.messages])
            for one in asked
        ]

    def _next(self, request):
        text, results = self._place(request)
        step = self.plans.get(text, [f"You said: {text}"])[results]
        return step() if callable(step) else step

    def _place(self, request):
        """The user's last message, and the number of results after it."""
        texts, results = [], 0
        for item in request.messages:
            content = item.get("content") or item.get("parts") or []
            blocks = [{"text": content}] if isinstance(content, str) else content
            if item.get("role") == "user" and (
                said := [block["text"] for block in blocks if "text" in block]
            ):
                texts, results = said, 0
            results += sum(
                block.get("type") == "tool_result" or "functionResponse" in block for block in blocks
            )
            results += item.get("role") == "tool" or item.get("type") == "function_call_output"
        # Its blocks are a burst's messages, or follow others of the user's that were joined to it.
        endings = ("\n".join(texts[start:]) for start in range(len(texts)))
        return next((text for text in endings if text in self.plans), texts[-1]), results
