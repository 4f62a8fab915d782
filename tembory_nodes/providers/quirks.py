"""What single models reject, as listed in pydantic-ai 2.82's `profiles/` in December 2026."""

import re

from tembory_nodes.providers.presets import Preset

_GPT = re.compile(r"gpt-(\d)(?:\.(\d+))?(?![\d])")
_CLAUDE = re.compile(r"claude-[a-z]+-(\d)(?:[-.](\d)(?!\d))?(?!\d)")


def _version(pattern: re.Pattern[str], model: str) -> tuple[int, int]:
    found = pattern.search(model.lower())
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def reasons(model: str, effort: str | None) -> bool:
    """Whether an OpenAI model reasons at this effort, or by default."""
    if effort is not None:
        return effort != "none"
    if re.match(r"o\d", model):
        return True
    version = _version(_GPT, model)
    return "-chat" not in model and (version == (5, 0) or version >= (5, 5))


def tools_need_responses(model: str, effort: str | None) -> bool:
    """From GPT-5.4 on, Chat Completions rejects function tools while the model reasons."""
    return _version(_GPT, model) >= (5, 4) and reasons(model, effort)


def temperature(preset: Preset, effort: str | None) -> float | None:
    """The preset's temperature, unless the model would reject it."""
    rejected = reasons(preset.model, effort) or _version(_CLAUDE, preset.model) >= (4, 7)
    return None if rejected else preset.temperature
