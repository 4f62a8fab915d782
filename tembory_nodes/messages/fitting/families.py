"""What each family of models demands of a history. tests/models/rules.py gives the source of every rule."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal


@dataclass(frozen=True)
class Rules:
    """The defaults are for a model that is not known here."""

    system: Literal["anywhere", "first", "none"] | None = None
    """Where system messages may stand. If that is not known, they are joined at the start."""
    alternates: bool = False
    """The user begins, and the roles take turns."""
    replies_to_results: bool = False
    """No user's message may directly follow a tool's result."""
    call_ids: Literal["usual", "nine", "numbered"] = "usual"
    needs_tools: bool = False
    """Calls may stand in the history only if the request offers tools."""
    reasoning: Literal["needed", "refused", "signed"] | None = None
    """Whether the model needs `reasoning_content` back, refuses others' reasoning, or needs thought signatures."""
    cache_marks: bool = False


STRICT = Rules("first", alternates=True, replies_to_results=True)
_CLAUDE = Rules("first", alternates=True, needs_tools=True)
_GEMMA = replace(STRICT, needs_tools=True)

# The first match counts, so `deepseek-r1-distill-qwen` is a DeepSeek.
_FAMILIES: dict[str, Rules] = {
    r"deepseek|\bmimo": replace(STRICT, replies_to_results=False, reasoning="needed"),
    r"kimi|moonshot": Rules("first", call_ids="numbered", reasoning="needed"),
    r"claude": _CLAUDE,
    r"gemini-[12]\.": STRICT,
    r"gemini": replace(STRICT, reasoning="signed"),
    r"gemma(?:[-_]?(?:2|1\.1)(?!\d)|[-:]\d+b|$)": replace(_GEMMA, system="none"),
    r"gemma[-_]?3": _GEMMA,
    r"(?:mi[sx]|minis|codes|devs|magis|pix|vox)tral": replace(STRICT, call_ids="nine", reasoning="refused"),
    r"gemma|qwen|qwq|llama|sonar": STRICT,
    r"\b(?:chat)?gpt-\d|\bo\d\b": Rules("anywhere", reasoning="refused"),
}
# Azure's deployments and llama.cpp's model can have any name, so there the provider decides.
_BY_PROVIDER = {
    **dict.fromkeys(("openai", "openai-responses", "azure"), Rules("anywhere")),
    **dict.fromkeys(("gemini", "llama.cpp"), STRICT),
}


@lru_cache(maxsize=256)
def rules_for(model: str, provider: str = "", format: str = "chat") -> Rules:
    """The rules for a model, chosen by its name and then adjusted for the provider and the API."""
    name = model.lower()
    rules = next((rules for pattern, rules in _FAMILIES.items() if re.search(pattern, name)), None)
    rules = rules or _BY_PROVIDER.get("gemini" if format == "gemini" else provider, Rules())
    if format == "anthropic":
        # Other servers speak this API too. A later system message can only be the client's own, so it stays.
        return replace(_CLAUDE, system="anywhere", call_ids="usual", cache_marks=True)
    if rules is _GEMMA and (format == "gemini" or provider in ("gemini", "google_genai")):
        return replace(rules, system="none")
    if provider == "openrouter" and rules.reasoning in ("refused", "signed"):
        return replace(rules, reasoning=None)  # It translates reasoning itself.
    is_claude = rules is _CLAUDE and provider in ("anthropic", "openrouter")
    return replace(rules, cache_marks=True) if is_claude else rules
