"""Reads a request as a provider would, with none of the product's code."""

from dataclasses import dataclass, field


@dataclass
class Said:
    role: str
    raw: dict
    texts: list = field(default_factory=list)
    calls: list = field(default_factory=list)
    """The id and the name of each."""
    results: list = field(default_factory=list)
    """The ids of the calls that it answers. On Gemini's own API, their names."""


@dataclass
class Sent:
    api: str
    body: dict
    messages: list

    @property
    def roles(self):
        return [said.role for said in self.messages]

    @property
    def ids(self):
        return [id for said in self.messages for id, _ in said.calls]

    @property
    def text(self):
        return "\n".join(text for said in self.messages for text in said.texts)

    @property
    def asked_at(self):
        """Where the turn that is being answered begins."""
        return max(at for at, said in enumerate(self.messages) if said.role == "user")


def read(request):
    path, body = request.path, request.body
    api = "gemini" if "contents" in body else path.partition("?")[0].rpartition("/")[2]
    reader = {"completions": _chat, "responses": _responses, "messages": _anthropic, "gemini": _gemini}[api]
    return Sent(api, body, list(reader(body)))


def _texts(content):
    if isinstance(content, str):
        return [content]
    return [block["text"] for block in content or () if "text" in block]


def _role(item):
    return {"developer": "system", "model": "assistant"}.get(item["role"], item["role"])


def _chat(body):
    for item in body["messages"]:
        calls = [(call["id"], call["function"]["name"]) for call in item.get("tool_calls") or ()]
        results = [item["tool_call_id"]] if item["role"] == "tool" else []
        yield Said(_role(item), item, _texts(item.get("content")), calls, results)


def _responses(body):
    """A server makes one message of a call and of what the assistant said or called just before it."""
    messages = [Said("system", {}, [body["instructions"]])] if body.get("instructions") else []
    for item in body["input"]:
        if item.get("type") == "function_call":
            if not messages or messages[-1].role != "assistant":
                messages.append(Said("assistant", item))
            messages[-1].calls.append((item["call_id"], item["name"]))
        elif item.get("type") == "function_call_output":
            messages.append(Said("tool", item, _texts(item["output"]), results=[item["call_id"]]))
        elif "role" in item:
            messages.append(Said(_role(item), item, _texts(item["content"])))
    return messages


def _anthropic(body):
    if "system" in body:
        yield Said("system", {}, _texts(body["system"]))
    for item in body["messages"]:
        blocks = [] if isinstance(item["content"], str) else item["content"]
        calls = [(block["id"], block["name"]) for block in blocks if block["type"] == "tool_use"]
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        yield Said("tool" if results else item["role"], item, _texts(item["content"]), calls, results)


def _gemini(body):
    if "systemInstruction" in body:
        yield Said("system", {}, _texts(body["systemInstruction"]["parts"]))
    for item in body["contents"]:
        calls = [(part["functionCall"]["name"],) * 2 for part in item["parts"] if "functionCall" in part]
        results = [part["functionResponse"]["name"] for part in item["parts"] if "functionResponse" in part]
        yield Said("tool" if results else _role(item), item, _texts(item["parts"]), calls, results)
