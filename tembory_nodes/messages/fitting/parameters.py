"""Which parameter of a request a provider has refused by name, so that it can be tried once without."""

import re
from typing import NamedTuple

from tembory_nodes.contract.values import at_path
from tembory_nodes.messages.parts import without
from tembory_nodes.messages.types import Item

# These only tune an answer. Without a limit, a schema or a tool, a request would ask for something else.
_DISPENSABLE = (
    "temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty", "seed", "logit_bias",
    "reasoning_effort", "reasoning.effort", "reasoning.summary", "output_config.effort", "verbosity",
    "text.verbosity", "stream_options", "store", "service_tier", "prompt_cache_key", "prompt_cache_retention",
    "generationConfig.temperature", "generationConfig.topP", "generationConfig.topK", "generationConfig.seed",
    "generationConfig.frequencyPenalty", "generationConfig.presencePenalty", "generationConfig.thinkingConfig",
)  # fmt: skip
_OTHER_NAME = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_REFUSAL = re.compile(
    r"(?i)unsupported|not support|unrecogni[sz]ed|unknown|unexpected|deprecated|not (?:permitted|allowed|enabled)"
    r"|extra_forbidden|cannot both|may only be set|only the default"
)


class Retry(NamedTuple):
    body: Item
    warning: str
    """For the user. It is ASCII on one line, and so fits a header."""


def without_refused(body: Item, status: int, error: str) -> Retry | None:
    """The request to try once more, if the provider's error names one of its parameters as not accepted."""
    if status not in (400, 422) or not _REFUSAL.search(error):
        return None
    sent = [path for path in (*_DISPENSABLE, *_OTHER_NAME) if at_path(body, path) is not None]
    # Not storing is a promise, and Responses stores unless it is told not to.
    sent = [path for path in sent if path != "store" or "input" not in body]
    named = sorted((found.start(), path) for path in sent if (found := _spellings(path).search(error)))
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
    """Gemini's errors spell a camelCase field with underscores."""
    words = re.split(r"_|(?=[A-Z])", path.rpartition(".")[2])
    return re.compile(rf"(?i)(?<!\w){'_?'.join(words)}(?!\w)")


def _without_path(body: Item, path: str) -> Item:
    group, _, name = path.rpartition(".")
    if group and (rest := without(body[group], name)):
        return body | {group: rest}
    return without(body, group or name)
