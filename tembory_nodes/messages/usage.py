"""Reads a call's tokens from a whole reply, in each API's spelling."""

from tembory_nodes.contract.usage import Usage, as_count, reported
from tembory_nodes.contract.values import at_path
from tembory_nodes.messages.types import Item


def chat_usage(body: Item, model: str) -> Usage:
    read, written, total, cached, hit, kept = _counts(
        body.get("usage"),
        *("prompt_tokens", "completion_tokens", "total_tokens", "prompt_tokens_details.cached_tokens"),
        *("prompt_cache_hit_tokens", "prompt_tokens_details.cache_write_tokens"),  # DeepSeek's, OpenRouter's.
    )
    # Gemini counts thinking only in the total.
    return reported(model, read, max(written, total - read), cached or hit, kept)


def responses_usage(body: Item, model: str) -> Usage:
    details = ("input_tokens_details.cached_tokens", "input_tokens_details.cache_write_tokens")
    return reported(model, *_counts(body.get("usage"), "input_tokens", "output_tokens", *details))


def anthropic_usage(body: Item, model: str) -> Usage:
    names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    uncached, written, cached, kept = _counts(body.get("usage"), *names)
    return reported(model, uncached + cached + kept, written, cached, kept)


def gemini_usage(body: Item, model: str) -> Usage:
    prompt, from_tools, answer, thoughts, cached = _counts(
        body.get("usageMetadata"),
        *("promptTokenCount", "toolUsePromptTokenCount", "candidatesTokenCount", "thoughtsTokenCount"),
        "cachedContentTokenCount",
    )
    return reported(model, prompt + from_tools, answer + thoughts, cached)


def _counts(usage: object, *paths: str) -> list[int]:
    return [as_count(at_path(usage, path)) for path in paths]
