"""Clients of each dialect that ask one question, and answer each call of a tool with "shipped"."""

NO_ARGUMENTS = {"type": "object"}


def post(http, path, body, tools):
    response = http.post(path, json=body | ({"tools": tools} if tools else {}))
    assert response.is_success, response.text
    return response.json()


def chat(http, model, prompt, question, names):
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": question}]
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    while True:
        reply = post(http, "/v1/chat/completions", {"model": model, "messages": messages}, tools)
        said = reply["choices"][0]["message"]
        if not (calls := said.get("tool_calls")):
            return
        messages += [
            said,
            *({"role": "tool", "tool_call_id": one["id"], "content": "shipped"} for one in calls),
        ]


def responses(http, model, prompt, question, names):
    items = [{"role": "user", "content": question}]
    tools = [{"type": "function", "name": name, "parameters": NO_ARGUMENTS} for name in names]
    while True:
        said = post(http, "/v1/responses", {"model": model, "instructions": prompt, "input": items}, tools)[
            "output"
        ]
        if not (ids := [one["call_id"] for one in said if one["type"] == "function_call"]):
            return
        items += [
            *said,
            *({"type": "function_call_output", "call_id": id, "output": "shipped"} for id in ids),
        ]


def anthropic(http, model, prompt, question, names):
    messages = [{"role": "user", "content": question}]
    tools = [{"name": name, "input_schema": NO_ARGUMENTS} for name in names]
    while True:
        body = {"model": model, "max_tokens": 500, "system": prompt, "messages": messages}
        said = post(http, "/v1/messages", body, tools)["content"]
        if not (ids := [block["id"] for block in said if block["type"] == "tool_use"]):
            return
        results = [{"type": "tool_result", "tool_use_id": id, "content": "shipped"} for id in ids]
        messages += [{"role": "assistant", "content": said}, {"role": "user", "content": results}]


def gemini(http, model, prompt, question, names):
    contents = [{"role": "user", "parts": [{"text": question}]}]
    tools = [{"functionDeclarations": [{"name": name}]} for name in names]
    while True:
        body = {"systemInstruction": {"parts": [{"text": prompt}]}, "contents": contents}
        said = post(http, f"/v1beta/models/{model}:generateContent", body, tools)["candidates"][0]["content"]
        if not (called := [part["functionCall"]["name"] for part in said["parts"] if "functionCall" in part]):
            return
        results = [{"functionResponse": {"name": name, "response": {"result": "shipped"}}} for name in called]
        contents += [said, {"role": "user", "parts": results}]


ALL = chat, responses, anthropic, gemini


def for_provider(provider):
    own = {"openai-responses": [responses], "anthropic": [anthropic], "gemini": [gemini, chat]}
    return own.get(provider, [chat])
