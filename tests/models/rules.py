"""What each family of models demands of a history, and where that is written down.

A rule says whether it holds for a request. Most sources are reports that quote the provider's own error.
"""

import json
import re
from itertools import pairwise, takewhile


def results_follow_calls(sent):
    waiting = []
    for said in sent.messages:
        if said.results != waiting[: len(said.results)] or (waiting and not said.results):
            return False
        waiting = waiting[len(said.results) :] + [id for id, _ in said.calls]
    return not waiting


def results_stand_together(sent):
    """In the one message after the calls, before any text."""
    if sent.api not in ("messages", "gemini"):
        return True
    for first, second in pairwise(sent.messages):
        blocks = (second.raw.get("content") or second.raw.get("parts") or "")[: len(first.calls)]
        if len(second.results) != len(first.calls) or any("text" in block for block in blocks):
            return False
    return True


def ids_are_unique(sent):
    return sent.api == "gemini" or len(set(sent.ids)) == len(sent.ids)


def ids_match(pattern):
    def ids_have_their_shape(sent):
        return all(re.fullmatch(pattern, id) for id in sent.ids)

    return ids_have_their_shape


def names_are_plain(sent):
    return all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for said in sent.messages for _, name in said.calls)


def system_stands_first(sent):
    return "system" not in sent.roles[1:]


def has_no_system(sent):
    return "system" not in sent.roles


def no_role_repeats(sent):
    roles = [role for role in sent.roles if role != "system"]
    return roles[0] == "user" and all(one != other or one == "tool" for one, other in pairwise(roles))


def words_alternate(sent):
    """Chat templates count only the messages that are neither a call nor a result."""
    roles = [said.role for said in sent.messages if said.role in ("user", "assistant") and not said.calls]
    return all((role == "user") == (at % 2 == 0) for at, role in enumerate(roles))


def user_never_follows_result(sent):
    return ("tool", "user") not in pairwise(sent.roles)


def calls_follow_user_or_result(sent):
    before = ["system", *sent.roles]
    return all(before[at] in ("user", "tool") for at, said in enumerate(sent.messages) if said.calls)


def calls_come_with_tools(sent):
    return bool(sent.body.get("tools")) or not sent.ids


def no_message_is_blank(sent):
    spoken = [said for said in sent.messages if said.role != "tool"]
    if sent.api in ("messages", "gemini") and not all(text.strip() for said in spoken for text in said.texts):
        return False
    return all(said.calls or "".join(said.texts).strip() for said in spoken)


def has_four_marks_at_most(sent):
    return json.dumps(sent.body).count('"cache_control": {') <= 4


def calls_keep_their_reasoning(sent):
    calling = [said for said in sent.messages if said.calls and sent.api == "completions"]
    return all(said.raw.get("reasoning_content") for said in calling)


def has_no_earlier_reasoning(sent):
    fields = {"reasoning_content", "reasoning_details"}
    return all(fields.isdisjoint(said.raw) for said in sent.messages[: sent.asked_at])


def current_calls_are_signed(sent):
    rounds = takewhile(lambda said: said.role != "user", reversed(sent.messages))
    for said in (said for said in rounds if said.calls and sent.api != "responses"):
        calls = said.raw.get("tool_calls") or [part for part in said.raw["parts"] if "functionCall" in part]
        if not (calls[0].get("thoughtSignature") or calls[0].get("extra_content")):
            return False
    return True


MISTRALS_VALIDATOR = "mistralai/mistral-common, protocol/instruct/validator.py"
OPENAI = {
    results_follow_calls: "agno-agi/agno#3105",
    ids_match(r"(?s).{1,40}"): "microsoft/autogen#6377",
    names_are_plain: "openai/openai-python, types/shared_params/function_definition.py",
}
CLAUDE = {
    results_follow_calls: "anthropics/claude-code#8210",
    results_stand_together: "anthropics/claude-code#18947",
    ids_are_unique: "BerriAI/litellm#23510",
    ids_match(r"[A-Za-z0-9_-]+"): "maximhq/bifrost#5097",
    no_message_is_blank: "anthropics/claude-code#23440",
    calls_come_with_tools: "langgenius/dify#17545 (on Bedrock)",
    has_four_marks_at_most: "tghamm/Anthropic.SDK#50",
    system_stands_first: "anthropics/anthropic-sdk-python, types/message_create_params.py",
}
GEMINI = {
    results_follow_calls: "google-gemini/gemini-cli#4217",
    results_stand_together: "google-gemini/gemini-cli#4217",
    system_stands_first: "microsoft/autogen#6117",
    calls_follow_user_or_result: "google-gemini/gemini-cli#11814",
}
GEMINI_3 = GEMINI | {
    current_calls_are_signed: "docs.cloud.google.com/vertex-ai/generative-ai/docs/thought-signatures"
}
GEMMA = {
    no_role_repeats: "google/adk-python#1373",
    words_alternate: "suitenumerique/conversations#197",
    system_stands_first: "suitenumerique/conversations#197",
}
GEMMA_2 = GEMMA | {has_no_system: "EricLBuehler/mistral.rs#506"}
GEMMA_AT_GOOGLE = GEMMA | {has_no_system: "0xPlaygrounds/rig#788"}
MISTRAL = {
    results_follow_calls: MISTRALS_VALIDATOR,
    ids_match(r"[A-Za-z0-9]{9}"): MISTRALS_VALIDATOR,
    ids_are_unique: MISTRALS_VALIDATOR,
    names_are_plain: MISTRALS_VALIDATOR,
    user_never_follows_result: MISTRALS_VALIDATOR,
    system_stands_first: MISTRALS_VALIDATOR,
    no_message_is_blank: MISTRALS_VALIDATOR,
    has_no_earlier_reasoning: "OpenMinis/OpenMinis#87",
}
DEEPSEEK = {
    results_follow_calls: "langgenius/dify#32222",
    no_role_repeats: "deepseek-ai/DeepSeek-R1#21",
    calls_keep_their_reasoning: "langchain-ai/langchain#37713",
}
KIMI = {
    ids_match(r"functions\..+:\d+"): "getkimchi/kimchi#1063",
    calls_keep_their_reasoning: "BerriAI/litellm, llms/moonshot/chat/transformation.py",
}
QWEN = {
    results_follow_calls: "QwenLM/qwen-code#606",
    system_stands_first: "vllm-project/vllm#41114",
}
SONAR = {no_role_repeats: "perplexityai/api-discussion#265"}

FAMILIES = {
    ("openai", "gpt-5.5"): OPENAI,
    ("openai-responses", "gpt-5.5"): OPENAI,
    ("anthropic", "claude-sonnet-4-6"): CLAUDE,
    ("openrouter", "anthropic/claude-sonnet-4.6"): CLAUDE,
    ("gemini", "gemini-2.5-flash"): GEMINI,
    ("gemini", "gemini-3-flash-preview"): GEMINI_3,
    ("gemini", "gemma-3-27b-it"): GEMMA_AT_GOOGLE,
    ("openai-compatible", "google/gemma-3-12b-it"): GEMMA,
    ("ollama", "gemma2:9b"): GEMMA_2,
    ("openai-compatible", "mistral-small-latest"): MISTRAL,
    ("openai-compatible", "deepseek-reasoner"): DEEPSEEK,
    ("openai-compatible", "moonshotai/Kimi-K2.5"): KIMI,
    ("openai-compatible", "Qwen/Qwen3.5-27B"): QWEN,
    ("openai-compatible", "sonar-pro"): SONAR,
}
"""By the provider and the model's name."""


def broken(sent, rules):
    return [f"{rule.__name__} ({source})" for rule, source in rules.items() if not rule(sent)]
