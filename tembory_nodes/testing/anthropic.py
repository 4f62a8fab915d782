"""Scripted replies in Anthropic's Messages API, whole and streamed."""

import json
from collections.abc import Iterator

from tembory_nodes.testing.script import Json, Reply, new_id, pieces


def message(reply: Reply, model: str) -> Json:
    blocks: list[Json] = [{"type": "text", "text": reply.text}] if reply.text else []
    for call in reply.calls:
        named = {"id": call.id or new_id("toolu"), "name": call.name}
        blocks.append({"type": "tool_use", **named, "input": call.arguments, **call.provider_fields})
    stop = "tool_use" if reply.calls else "end_turn"
    cache = {
        "cache_read_input_tokens": reply.cached_tokens,
        "cache_creation_input_tokens": reply.cache_write_tokens,
    }
    usage = {"input_tokens": reply.input_tokens - sum(cache.values()), "output_tokens": reply.output_tokens}
    usage |= cache if any(cache.values()) else {}
    return {
        **{"id": new_id("msg"), "type": "message", "role": "assistant", "model": model, "content": blocks},
        "stop_reason": {"length": "max_tokens", "refusal": "refusal", "stop": stop}[reply.finish],
        "usage": usage,
    }


def message_stream(whole: Json, asked: Json) -> Iterator[str]:
    started: Json = whole | {
        "content": [],
        "stop_reason": None,
        "usage": whole["usage"] | {"output_tokens": 1},
    }
    events: list[tuple[str, Json]] = [("message_start", {"message": started})]
    for index, block in enumerate(whole["content"]):
        events += [(name, {"index": index} | fields) for name, fields in _block_events(block)]
    ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    written = {"output_tokens": whole["usage"]["output_tokens"]}
    events += [("message_delta", {"delta": ending, "usage": written}), ("message_stop", {})]
    for name, fields in events:
        yield f"event: {name}\ndata: {json.dumps({'type': name, **fields})}\n\n"


def _block_events(block: Json) -> Iterator[tuple[str, Json]]:
    if block["type"] == "text":
        yield "content_block_start", {"content_block": block | {"text": ""}}
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces(block["text"])]
    else:
        yield "content_block_start", {"content_block": block | {"input": {}}}
        text = block["input"] if isinstance(block["input"], str) else json.dumps(block["input"])
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces(text)]
    yield from (("content_block_delta", {"delta": delta}) for delta in deltas)
    yield "content_block_stop", {}
