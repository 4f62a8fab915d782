"""Scripted replies in OpenAI's two APIs, whole and streamed."""

import json
from collections.abc import Iterator

from tembory_nodes.testing.script import Call, Json, Reply, arguments_of, new_id, pieces


def _function(call: Call) -> Json:
    return {"name": call.name, "arguments": arguments_of(call)}


def _cache(reply: Reply) -> Json:
    return {"cached_tokens": reply.cached_tokens, "cache_write_tokens": reply.cache_write_tokens}


def completion(reply: Reply, model: str) -> Json:
    said = "refusal" if reply.finish == "refusal" else "content"
    message: Json = {"role": "assistant", "content": None, said: reply.text or (None if reply.calls else "")}
    for call in reply.calls:
        asked = {"id": call.id or new_id("call"), "type": "function", "function": _function(call)}
        message.setdefault("tool_calls", []).append({**asked, **call.provider_fields})
    ending = "length" if reply.finish == "length" else "tool_calls" if reply.calls else "stop"
    usage = {"prompt_tokens": reply.input_tokens, "completion_tokens": reply.output_tokens}
    details = {"prompt_tokens_details": _cache(reply)} if any(_cache(reply).values()) else {}
    return {
        **{"id": new_id("chatcmpl"), "object": "chat.completion", "created": 0, "model": model},
        "choices": [{"index": 0, "message": message, "finish_reason": ending}],
        "usage": {**usage, **details, "total_tokens": sum(usage.values())},
    }


def completion_stream(whole: Json, asked: Json) -> Iterator[str]:
    def chunk(choices: list[Json], usage: Json | None = None) -> str:
        fields = {"object": "chat.completion.chunk", "choices": choices, "usage": usage}
        return f"data: {json.dumps(whole | fields)}\n\n"

    message = whole["choices"][0]["message"]
    deltas: list[Json] = [{"role": "assistant"}]
    deltas += [{key: piece} for key in ("content", "refusal") for piece in pieces(message.get(key) or "")]
    for index, call in enumerate(message.get("tool_calls", [])):
        fragments = [call | {"function": call["function"] | {"arguments": ""}}]
        fragments += [{"function": {"arguments": piece}} for piece in pieces(call["function"]["arguments"])]
        deltas += [{"tool_calls": [{"index": index, **fragment}]} for fragment in fragments]
    for delta in deltas:
        yield chunk([{"index": 0, "delta": delta, "finish_reason": None}])
    yield chunk([{"index": 0, "delta": {}, "finish_reason": whole["choices"][0]["finish_reason"]}])
    if (asked.get("stream_options") or {}).get("include_usage"):
        yield chunk([], whole["usage"])
    yield "data: [DONE]\n\n"


def response(reply: Reply, model: str) -> Json:
    part: Json = {"type": "output_text", "text": reply.text, "annotations": []}
    if reply.finish == "refusal":
        part = {"type": "refusal", "refusal": reply.text}
    items: list[Json] = [{"type": "message", "id": new_id("msg"), "role": "assistant", "content": [part]}]
    items = items if reply.text or not reply.calls else []
    for call in reply.calls:
        ids = {"id": new_id("fc"), "call_id": call.id or new_id("call")}
        items.append({"type": "function_call", **ids, **_function(call), **call.provider_fields})
    status = "incomplete" if reply.finish == "length" else "completed"
    return {
        **{"id": new_id("resp"), "object": "response", "created_at": 0, "model": model, "status": status},
        **{"error": None, "parallel_tool_calls": True, "tool_choice": "auto", "tools": []},
        "incomplete_details": {"reason": "max_output_tokens"} if status == "incomplete" else None,
        "output": [item | {"status": status} for item in items],
        "usage": {
            "input_tokens": reply.input_tokens,
            "output_tokens": reply.output_tokens,
            "total_tokens": reply.input_tokens + reply.output_tokens,
            "input_tokens_details": _cache(reply),
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def response_stream(whole: Json, asked: Json) -> Iterator[str]:
    started: Json = {"response": whole | {"status": "in_progress", "output": [], "usage": None}}
    events = [("created", started), ("in_progress", started)]
    for index, item in enumerate(whole["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        events += [(name, place | fields) for name, fields in _item_events(item)]
    events.append((whole["status"], {"response": whole}))
    for number, (name, fields) in enumerate(events):
        data = json.dumps({"type": f"response.{name}", "sequence_number": number, **fields})
        yield f"event: response.{name}\ndata: {data}\n\n"


def _item_events(item: Json) -> Iterator[tuple[str, Json]]:
    empty: Json = {"arguments": ""} if "arguments" in item else {"content": []}
    yield "output_item.added", {"item": {**item, **empty, "status": "in_progress"}}
    if "arguments" in item:
        yield from (
            ("function_call_arguments.delta", {"delta": piece}) for piece in pieces(item["arguments"])
        )
        yield "function_call_arguments.done", {"name": item["name"], "arguments": item["arguments"]}
    for part in item.get("content", []):
        key = "text" if "text" in part else "refusal"
        place = {"content_index": 0, "logprobs": []}
        yield "content_part.added", {"content_index": 0, "part": part | {key: ""}}
        yield from ((f"{part['type']}.delta", place | {"delta": piece}) for piece in pieces(part[key]))
        yield f"{part['type']}.done", place | {key: part[key]}
        yield "content_part.done", {"content_index": 0, "part": part}
    yield "output_item.done", {"item": item}
