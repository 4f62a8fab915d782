"""The proxy's clients at their barest: one for each dialect, with no SDK.

Each is a generator, so that blocking and async code can drive it. It yields the path and body of a request, is sent
the reply, and returns the answer. `act(name, arguments)` runs a tool and returns its text.
"""

import json

NO_ARGUMENTS = {"type": "object"}


def _given(**fields):
    return {name: value for name, value in fields.items() if value}


def chat(model, question, act, prompt=None, names=()):
    messages = [{"role": "system", "content": prompt}] if prompt else []
    messages.append({"role": "user", "content": question})
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    while True:
        reply = yield "/v1/chat/completions", _given(model=model, messages=messages, tools=tools)
        messages.append(said := reply["choices"][0]["message"])
        if not (calls := said.get("tool_calls")):
            return said["content"]
        for call in calls:
            output = act(call["function"]["name"], json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})


def responses(model, question, act, prompt=None, names=()):
    items = [{"role": "user", "content": question}]
    tools = [{"type": "function", "name": name, "parameters": NO_ARGUMENTS} for name in names]
    while True:
        reply = yield "/v1/responses", _given(model=model, instructions=prompt, input=items, tools=tools)
        items += (said := reply["output"])
        if not (calls := [item for item in said if item["type"] == "function_call"]):
            return said[-1]["content"][0]["text"]
        for call in calls:
            output = act(call["name"], json.loads(call["arguments"]))
            items.append({"type": "function_call_output", "call_id": call["call_id"], "output": output})


def anthropic(model, question, act, prompt=None, names=()):
    messages = [{"role": "user", "content": question}]
    tools = [{"name": name, "input_schema": NO_ARGUMENTS} for name in names]
    while True:
        body = _given(model=model, max_tokens=500, system=prompt, messages=messages, tools=tools)
        said = (yield "/v1/messages", body)["content"]
        if not (calls := [block for block in said if block["type"] == "tool_use"]):
            return said[-1]["text"]
        results = [
            {"type": "tool_result", "tool_use_id": call["id"], "content": act(call["name"], call["input"])}
            for call in calls
        ]
        messages += [{"role": "assistant", "content": said}, {"role": "user", "content": results}]


def gemini(model, question, act, prompt=None, names=()):
    """It keeps no call's id, like most of Gemini's clients."""
    contents = [{"role": "user", "parts": [{"text": question}]}]
    tools = [{"functionDeclarations": [{"name": name}]} for name in names]
    system = prompt and {"parts": [{"text": prompt}]}
    while True:
        body = _given(systemInstruction=system, contents=contents, tools=tools)
        said = (yield f"/v1beta/models/{model}:generateContent", body)["candidates"][0]["content"]
        if not (calls := [part["functionCall"] for part in said["parts"] if "functionCall" in part]):
            return said["parts"][-1]["text"]
        results = []
        for call in calls:
            call.pop("id", None)
            response = {"result": act(call["name"], call["args"])}
            results.append({"functionResponse": {"name": call["name"], "response": response}})
        contents += [said, {"role": "user", "parts": results}]


ALL = chat, responses, anthropic, gemini


def for_provider(provider):
    own = {"openai-responses": [responses], "anthropic": [anthropic], "gemini": [gemini, chat]}
    return own.get(provider, [chat])
