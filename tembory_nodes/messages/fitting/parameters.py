"""Finds the part of a request that a provider has refused, so that it can be tried once without that part."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

from tembory_nodes.contract.values import at_path
from tembory_nodes.messages.codecs.chat_completions import RESULTS_IMAGES
from tembory_nodes.messages.fitting.families import STRICT
from tembory_nodes.messages.fitting.formats import FORMATS
from tembory_nodes.messages.fitting.reasoning import FIELDS, without_earlier_reasoning
from tembory_nodes.messages.fitting.steps import fit_to
from tembory_nodes.messages.parts import IMAGES_UNSEEN, MALFORMED, without
from tembory_nodes.messages.types import Item

# These only tune an answer, so they may be dropped. Dropping a limit, a schema or a tool would change the
# request.
_DISPENSABLE = (
    "temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty", "seed", "logit_bias",
    "reasoning_effort", "reasoning.effort", "reasoning.summary", "output_config.effort", "verbosity",
    "text.verbosity", "stream_options", "store", "service_tier", "prompt_cache_key", "prompt_cache_retention",
    "generationConfig.temperature", "generationConfig.topP", "generationConfig.topK", "generationConfig.seed",
    "generationConfig.frequencyPenalty", "generationConfig.presencePenalty", "generationConfig.thinkingConfig",
)  # fmt: skip
_NO_THINKING = r"not support thinking|thinking(?:[ _](?:level|budget))? is not (?:supported|enabled)"
# Some errors use other words for a parameter. The key is the last word of the parameter's name.
_OTHER_WORDS = {"effort": _NO_THINKING, "config": _NO_THINKING, "penalty": "penalty is"}
_OTHER_NAME = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_REFUSAL = re.compile(
    r"(?i)unsupported|not support|unrecogni[sz]ed|unknown|unexpected|deprecated|not (?:permitted|allowed|enabled)"
    r"|extra_forbidden|cannot both|may only be set|must be unset|only the default|only \S+ is allowed"
)
_WRONG_ORDER = re.compile(
    r"(?i)roles must alternate|should alternate|system message must be|system role not supported|unexpected role"
)
_NO_IMAGES = re.compile(r"(?i)image|multi-?modal|vision|content must be a string")
_BLAMES_REASONING = re.compile(r"(?i)thinking|reasoning|encrypted|signature")
# Both Anthropic and Chat Completions use `messages`. Anthropic's format finds the current turn in either.
_HISTORIES = {"messages": FORMATS["anthropic"], "input": FORMATS["responses"], "contents": FORMATS["gemini"]}


class Retry(NamedTuple):
    body: Item
    warning: str
    """For the user. It is ASCII on one line, and so fits a header."""


def without_refused(body: Item, status: int, error: str) -> Retry | None:
    """The request to try once more, if the provider's error names a part of it that can be done without."""
    if retry := _without_results_images(body, error):
        return retry
    if status == 500:  # That is how llama.cpp reports what a chat template raises.
        return _in_strict_order(body, error)
    if status not in (400, 422):
        return None
    return (
        _without_parameters(body, error) or _in_strict_order(body, error) or _without_reasoning(body, error)
    )


def _history_field(body: Item) -> str | None:
    return next((name for name in _HISTORIES if isinstance(body.get(name), list)), None)


def _without_results_images(body: Item, error: str) -> Retry | None:
    """Drop the images in tools' results, so that the turn can go on. An image that the user sent is never dropped."""
    if (name := _history_field(body)) is None or not _NO_IMAGES.search(error):
        return None
    plain = [_without_images(item) for item in body[name]]
    warning = "The provider refused the images in the tools' results, so it was asked again without them."
    return Retry(body | {name: plain}, warning) if plain != body[name] else None


def _without_images(item: Any, in_result: bool = False) -> Any:
    """Chat Completions has a result's images in a message of their own, and the other APIs inside the result."""
    match item:
        case {"content": [{"text": text}, *_]} if text == RESULTS_IMAGES:
            return {"role": "user", "content": f"{RESULTS_IMAGES} {IMAGES_UNSEEN}"}
        case {"type": "image" | "input_image" as kind} if in_result:
            return {"type": kind.replace("image", "text"), "text": IMAGES_UNSEEN}
        case {"type": "function_call_output", "output": list(blocks)}:
            return item | {"output": [_without_images(block, True) for block in blocks]}
        case {"content": list(blocks)} if not in_result:
            return item | {
                "content": [_without_images(block, item.get("type") == "tool_result") for block in blocks]
            }
    return item


def _in_strict_order(body: Item, error: str) -> Retry | None:
    """Retry with the strict order of roles, for a model whose name does not reveal its family."""
    if not _WRONG_ORDER.search(error) or not isinstance(items := body.get("messages"), list):
        return None
    rules = replace(STRICT, system="none" if "not supported" in error.lower() else "first")
    fitted = fit_to(rules, items, "chat", body)
    warning = "The model refused the order of the roles, so it was asked again with neighbours joined."
    return Retry(body | {"messages": fitted}, warning) if fitted != items else None


def _without_reasoning(body: Item, error: str) -> Retry | None:
    """Retry without earlier reasoning. Some servers know no such field, and a signature breaks if the history
    changes.
    """
    if (name := _history_field(body)) is None or not _BLAMES_REASONING.search(error):
        return None
    unknown = [field for field in FIELDS if _REFUSAL.search(error) and _spellings(field).search(error)]
    try:
        items = [without(item, *unknown) for item in without_earlier_reasoning(body[name], _HISTORIES[name])]
    except MALFORMED:
        return None
    warning = "The provider refused the reasoning in the history, so it was asked again without that."
    return Retry(body | {name: items}, warning) if items != body[name] else None


def _without_parameters(body: Item, error: str) -> Retry | None:
    if not _REFUSAL.search(error):
        return None
    sent = [path for path in (*_DISPENSABLE, *_OTHER_NAME) if at_path(body, path) is not None]
    # `store: false` is a promise of privacy. The Responses API stores by default, so there it must stay.
    sent = [path for path in sent if path != "store" or "input" not in body]
    named = sorted((found.start(), path) for path in sent if (found := _spellings(path).search(error)))
    if "encrypted content" in error.lower() and body.get("include") == ["reasoning.encrypted_content"]:
        named.append((len(error), "include"))
    if not named:
        return None
    changed, changes = body, []
    for _, path in named:
        if path in _OTHER_NAME:
            changed = without(changed, path) | {_OTHER_NAME[path]: body[path]}
            changes.append(f"with {_OTHER_NAME[path]} in place of {path}")
        else:
            changed = _without_path(changed, path)
            changes.append(f"without {path}")
    return Retry(changed, f"The provider refused a parameter, so it was asked again {' and '.join(changes)}.")


def _spellings(path: str) -> re.Pattern[str]:
    """A pattern for the parameter's name in an error. Gemini's errors spell a camelCase field with underscores."""
    words = re.split(r"_|(?=[A-Z])", path.rpartition(".")[2])
    names = filter(None, ["_?".join(words), _OTHER_WORDS.get(words[-1].lower())])
    return re.compile(rf"(?i)(?<!\w)(?:{'|'.join(names)})(?!\w)")


def _without_path(body: Item, path: str) -> Item:
    group, _, name = path.rpartition(".")
    if group and (rest := without(body[group], name)):
        return body | {group: rest}
    return without(body, group or name)
