"""Whether an agent's model can go through the proxy, and whether it does."""

import re

from tembory_nodes.audit.findings import Finding
from tembory_nodes.engines.n8n.models import MODEL_TYPES, uses_responses
from tembory_nodes.n8n.shapes import text_at
from tembory_nodes.n8n.workflow import WorkflowNode

_GATEWAY = "http://127.0.0.1:8765"
# For each model node: the gateway's preset, and the credential's field to change, with its new value.
_DIRECT = {
    "lmChatOpenAi": ("openai", "Base URL", f"{_GATEWAY}/v1"),
    "lmChatAnthropic": ("anthropic", "Base URL", _GATEWAY),
    "lmChatGoogleGemini": ("gemini", "Host", _GATEWAY),
    "lmChatAzureOpenAi": ("azure", "classic Endpoint", _GATEWAY),
}
_PRESETS = {"lmChatOpenRouter": "openrouter", "lmChatOllama": "ollama", "lmOllama": "ollama"}
_MARKER = re.compile(r"\[(?:conversation|session):((?>\{\{[^{}\n]*\}\}|[^\[\]\n])++)\]")


def marked_key(agent: WorkflowNode) -> str | None:
    """The key in the system message's marker, which shows that the agent is set up for the proxy."""
    message = text_at(agent.parameters, "options", "systemMessage") or ""
    found = _MARKER.search(message)
    return found and "=" * message.startswith("=") + found[1]


def proxy_finding(agent: WorkflowNode, model: WorkflowNode) -> Finding:
    if model.type in _DIRECT:
        preset, field, address = _DIRECT[model.type]
        steps = f"Start `tembory serve --preset {preset}`. The {field} is {address}."
        if agent.version < 3 and uses_responses(model):
            steps += " Turn off Use Responses API."
        return Finding("proxy_ready", model.name, steps)
    if model.type in _PRESETS:
        return Finding("proxy_by_swap", model.name, f"Start `tembory serve --preset {_PRESETS[model.type]}`.")
    if (known := MODEL_TYPES.get(model.type)) and known.url:  # Only OpenAI-compatible providers have a URL.
        command = f"tembory serve --preset openai --upstream {known.url}"
        return Finding(
            "proxy_by_swap", model.name, f"Start `{command}`, with the provider's key in OPENAI_API_KEY."
        )
    return Finding("no_proxy", model.name, f"Its type is {model.type}.")
