"""Scripted replies in Gemini's generateContent, whole and streamed."""

import json
from collections.abc import Iterator

from tembory_nodes.testing.script import Json, Reply, new_id, pieces


def content(reply: Reply, model: str) -> Json:
    parts: list[Json] = [{"text": reply.text}] if reply.text or not reply.calls else []
    for call in reply.calls:
        asked = {"name": call.name, "args": call.arguments} | ({"id": call.id} if call.id else {})
        parts.append({"functionCall": asked, **call.provider_fields})
    ending = {"length": "MAX_TOKENS", "refusal": "SAFETY", "stop": "STOP"}[reply.finish]
    usage = {"promptTokenCount": reply.input_tokens, "candidatesTokenCount": reply.output_tokens}
    cached = {"cachedContentTokenCount": reply.cached_tokens} if reply.cached_tokens else {}
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": ending, "index": 0}],
        "usageMetadata": {**usage, **cached, "totalTokenCount": sum(usage.values())},
        **{"modelVersion": model, "responseId": new_id("resp")},
    }


def content_stream(whole: Json, asked: Json) -> Iterator[str]:
    """A text comes in pieces, and a call whole. The last chunk has the finish reason."""
    [candidate] = whole["candidates"]
    parts: list[Json] = []
    for part in candidate["content"]["parts"]:
        parts += [{"text": piece} for piece in pieces(part["text"])] if part.get("text") else [part]
    for number, part in enumerate(parts, 1):
        head = candidate if number == len(parts) else {"index": 0}
        chunk = whole | {"candidates": [head | {"content": {"role": "model", "parts": [part]}}]}
        yield f"data: {json.dumps(chunk)}\r\n\r\n"
