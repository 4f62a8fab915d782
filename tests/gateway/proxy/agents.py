"""A small agent on OpenAI's own client, the same to a test on either API, streamed or not."""

import json
from dataclasses import dataclass
from typing import Any

from tembory_nodes.messages.codecs import anthropic, chat_completions, gemini

TOOLS = ["book", "cancel", "get_price"]
OPENAIS = ["chat", "chat-streamed", "responses", "responses-streamed"]
ANTHROPICS, GEMINIS = ["anthropic", "anthropic-streamed"], ["gemini", "gemini-streamed"]


def speaking(*dialects):
    """The test runs once for each, as its `agent`."""

    def mark(test):
        test.dialects = dialects
        return test

    return mark


in_every_dialect = speaking(*OPENAIS, *ANTHROPICS, *GEMINIS)
with_and_without_ids = speaking("chat", "gemini")


@dataclass
class Asked:
    id: str
    name: str
    arguments: Any


@dataclass
class Answer:
    text: str
    calls: list[Asked]
    total_tokens: int
    items: list[dict]
    """What a client adds to its history."""
    raw: Any


class Agent:
    def __init__(self, client, api, streams, conversation="noor", keeps_history=False):
        self.client, self.api, self.streams = client, api, streams
        self.system = f"You run a workshop.\n[conversation:{conversation}]"
        self.keeps_history = keeps_history
        self.messages = []
        self.tools, self.schemas = TOOLS, {}

    def another(self, **changes):
        return type(self)(**{"client": self.client, "api": self.api, "streams": self.streams} | changes)

    def say(self, text, **options):
        earlier = self.messages if self.keeps_history else []
        self.messages = [*earlier, self.user(text)]
        return self.go_on(**options)

    def user(self, text):
        return {"role": "user", "content": text}

    def report(self, *results, **options):
        """Each result is a pair of a call and its value."""
        self.messages += [self.result(call, value) for call, value in results]
        return self.go_on(**options)

    def result(self, call, value):
        text = value if isinstance(value, str) else json.dumps(value)
        if self.api == "responses":
            return {"type": "function_call_output", "call_id": call.id, "output": text}
        return {"role": "tool", "tool_call_id": call.id, "content": text}

    def go_on(self, **options):
        answer = self.send(**options)
        self.messages += answer.items
        return answer

    def send(self, model="gpt-test", **options):
        messages = [{"role": "system", "content": self.system}, *self.messages]
        ask = self._responses if self.api == "responses" else self._chat
        return ask(messages, {"model": model, **options})

    def _tools(self):
        return [{"name": name, "parameters": self.schemas.get(name, {})} for name in self.tools]

    def _chat(self, messages, options):
        options |= {"messages": messages}
        options["tools"] = [{"type": "function", "function": tool} for tool in self._tools()]
        if self.streams:
            with self.client.chat.completions.stream(
                **options, stream_options={"include_usage": True}
            ) as stream:
                reply = stream.get_final_completion()
        else:
            reply = self.client.chat.completions.create(**options)
        message = reply.choices[0].message
        made = message.tool_calls or []
        calls = [Asked(call.id, call.function.name, json.loads(call.function.arguments)) for call in made]
        item = message.model_dump(exclude_none=True)
        return Answer(message.content or "", calls, reply.usage.total_tokens, [item], reply)

    def _responses(self, messages, options):
        options |= {"input": messages, "tools": [{"type": "function", **tool} for tool in self._tools()]}
        if self.streams:
            with self.client.responses.stream(**options) as stream:
                events = list(stream)
                reply = stream.get_final_response()
            assert [event.sequence_number for event in events] == list(range(len(events)))
            assert [event.type for event in events].count("response.created") == 1
            done = [event for event in events if event.type == "response.output_item.done"]
            assert [(e.output_index, e.item.id) for e in done] == list(
                enumerate(item.id for item in reply.output)
            )
        else:
            reply = self.client.responses.create(**options)
        made = [item for item in reply.output if item.type == "function_call"]
        calls = [Asked(call.call_id, call.name, json.loads(call.arguments)) for call in made]
        items = [item.model_dump(exclude_none=True, warnings=False) for item in reply.output]
        return Answer(reply.output_text, calls, reply.usage.total_tokens, items, reply)


def transcript(request):
    """What the model was sent, as (role, text) pairs. It fails if a call and its result are parted."""
    lines, waiting, used = [], [], set()
    for item in _in_openais_shape(request):
        if item.get("role") == "tool" or item.get("type") == "function_call_output":
            assert waiting.pop(0) == (item.get("tool_call_id") or item["call_id"])
            lines.append(("result", item.get("content") or item["output"]))
        elif item.get("content"):
            assert not waiting
            content = item["content"]
            lines.append((item["role"], content if isinstance(content, str) else content[0]["text"]))
        for call in [item] if item.get("type") == "function_call" else item.get("tool_calls", []):
            call_id, asked = call.get("call_id") or call["id"], call.get("function", call)
            assert call_id not in used
            used.add(call_id)
            waiting.append(call_id)
            lines.append(("call", f"{asked['name']} {json.dumps(json.loads(asked['arguments']))}"))
    assert not waiting
    return lines


def _in_openais_shape(request):
    if request.path.endswith("/messages"):
        system = [{"role": "system", "content": request.body["system"]}] if "system" in request.body else []
        return system + chat_completions.encode(anthropic.decode(request.messages))
    if "contents" not in request.body:
        return request.messages
    system = (
        [request.body["systemInstruction"] | {"role": "system"}]
        if "systemInstruction" in request.body
        else []
    )
    messages = gemini.decode(system + request.messages)
    calls, answers = (
        [call for one in messages for call in one.calls],
        [one for one in messages if one.role == "tool"],
    )
    for number, (call, answer) in enumerate(zip(calls, answers, strict=True)):  # Their order pairs them.
        call.id = answer.call_id = f"call_{number}"
    return chat_completions.encode(messages)


def is_streamed(request):
    return request.body.get("stream") is True or request.path.endswith(":streamGenerateContent?alt=sse")


def results(request):
    return [text for role, text in transcript(request) if role == "result"]


def last_notice(request):
    return json.loads(results(request)[-1])
