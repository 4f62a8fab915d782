"""n8n's chat model nodes as presets."""

import os
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from tembory_nodes.contract.errors import AccessDenied, InvalidInput
from tembory_nodes.contract.values import at_path, json_or
from tembory_nodes.engines.n8n.item import AgentInput
from tembory_nodes.engines.n8n.parts import plugin_for
from tembory_nodes.engines.n8n.tools.hosts import check_host
from tembory_nodes.messages.parts import present
from tembory_nodes.messages.types import ChatModel
from tembory_nodes.n8n.shapes import Object, object_at, text_at
from tembory_nodes.n8n.workflow import WorkflowNode
from tembory_nodes.providers.models import connect
from tembory_nodes.providers.presets import SERVICES, Preset

_COMPATIBLE = "openai-compatible"


@dataclass(frozen=True)
class ModelType:
    provider: str
    credential: str
    """The type of credential that n8n uses for this provider."""
    default_models: dict[float, str]
    """The default model, keyed by the node version that introduced it. Exports omit a model that is the
    default.
    """
    url: str | None = None


# As of n8n 2.41.1.
MODEL_TYPES = {
    "lmChatAnthropic": ModelType(
        "anthropic",
        "anthropicApi",
        {
            1: "claude-3-5-sonnet-20240620",
            1.3: "claude-sonnet-4-5-20250929",
            1.4: "claude-sonnet-4-6",
            1.6: "claude-sonnet-5",
        },
    ),
    "lmChatAzureOpenAi": ModelType("azure", "azureOpenAiApi", {}),
    "lmChatDeepSeek": ModelType(_COMPATIBLE, "deepSeekApi", {1: "deepseek-chat"}, "https://api.deepseek.com"),
    "lmChatGoogleGemini": ModelType(
        "gemini", "googlePalmApi", {1: "gemini-2.5-flash", 1.1: "gemini-3-flash-preview"}
    ),
    "lmChatGroq": ModelType(_COMPATIBLE, "groqApi", {1: "llama3-8b-8192"}, "https://api.groq.com/openai/v1"),
    "lmChatMistralCloud": ModelType(
        _COMPATIBLE, "mistralCloudApi", {1: "mistral-small"}, "https://api.mistral.ai/v1"
    ),
    "lmChatMoonshot": ModelType(
        _COMPATIBLE, "moonshotApi", {1: "kimi-k2.5", 1.1: "kimi-k2.6"}, "https://api.moonshot.ai/v1"
    ),
    "lmChatNvidia": ModelType(
        _COMPATIBLE,
        "nvidiaApi",
        {1: "nvidia/llama-3.3-nemotron-super-49b-v1"},
        "https://integrate.api.nvidia.com/v1",
    ),
    "lmChatOllama": ModelType("ollama", "ollamaApi", {1: "llama3.2"}),
    "lmChatOpenAi": ModelType("openai", "openAiApi", {1: "gpt-5-mini"}),
    "lmChatOpenRouter": ModelType("openrouter", "openRouterApi", {1: "openai/gpt-4.1-mini"}),
    "lmChatVercelAiGateway": ModelType(
        _COMPATIBLE, "vercelAiGatewayApi", {1: "openai/gpt-4o"}, "https://ai-gateway.vercel.sh/v1"
    ),
    "lmChatXAiGrok": ModelType(_COMPATIBLE, "xAiApi", {1: "grok-2-vision-1212"}, "https://api.x.ai/v1"),
}
_TOKEN_LIMITS = ("maxTokens", "maxTokensToSample", "maxOutputTokens", "numPredict")
_SAMPLING = {
    "frequencyPenalty": "frequency_penalty",
    "presencePenalty": "presence_penalty",
    "randomSeed": "random_seed",
    "safeMode": "safe_prompt",
    "serviceTier": "service_tier",
    "topP": "top_p",
}


def model_lack(node: WorkflowNode) -> str | None:
    if plugin_for(node):
        return None
    if node.type not in MODEL_TYPES:
        return (
            f"No provider serves a {node.type} node. Attach another chat model, or add the type by a plugin."
        )
    if object_at(node.parameters, "builtInTools") and uses_responses(node):
        return (
            "The model's built-in tools, such as web search, are not offered here. Attach tool nodes instead."
        )
    if not (MODEL_TYPES[node.type].default_models or node.parameters.get("model")):
        return "It names no model. Fill in the deployment's name."
    if node.parameters.get("authentication", "azureOpenAiApi") != "azureOpenAiApi":
        return "Azure is reached with an API key only. Change the node's authentication."
    return None


def model_credentials(node: WorkflowNode) -> list[str]:
    """The types of credential that the host must pass.

    None is needed if the node names no credential and no base URL, and the provider's usual variable is set.
    """
    kind = MODEL_TYPES[node.type]
    has_key = os.environ.get(SERVICES[kind.provider].key_variable)
    is_usual = has_key and not text_at(node.parameters, "options", "baseURL")
    return [] if is_usual and kind.credential not in node.credentials else [kind.credential]


def model_of(node: WorkflowNode, given: AgentInput) -> ChatModel:
    """A client for the model node. Creating it sends no request."""
    if plugin := plugin_for(node):
        return connect(plugin(given.sub_node(node)), given.step.credentials)
    kind = MODEL_TYPES[node.type]
    parameters = given.resolved(node, **node.parameters)
    options = object_at(parameters, "options")
    credential = given.credentials_of(node, [kind.credential]).get(kind.credential)
    url = _url_of(node, options, credential, given)
    provider = "openai-responses" if uses_responses(node) else kind.provider
    if provider == "openai" and url:  # Other servers know only the older names of some parameters.
        provider = _COMPATIBLE
    has_key = credential is not None and (provider != "ollama" or at_path(credential, "apiKey"))
    retries, timeout = options.get("maxRetries", 2), _positive(options.get("timeout"))
    fields = present(
        provider=provider,
        model=_name_of(node, parameters),
        baseUrl=url or kind.url,
        credential=node.credentials.get(kind.credential, kind.credential) if has_key else None,
        temperature=options.get("temperature"),
        maxOutputTokens=next(filter(None, (_positive(options.get(name)) for name in _TOKEN_LIMITS)), None),
        reasoningEffort=options.get("reasoningEffort") or options.get("effort"),
        maxRetries=retries,
        deadline=timeout and timeout * (1 + (_positive(retries) or 0)),  # n8n's timeout is per attempt.
        extraBody=_extra_body(provider, options),
    )
    return connect(Preset.parse(fields, f"settings of the model '{node.name}'"), given.step.credentials)


def uses_responses(node: WorkflowNode) -> bool:
    is_offered = node.type == "lmChatOpenAi" and node.version >= 1.3
    return is_offered and node.parameters.get("responsesApiEnabled") is not False


def _name_of(node: WorkflowNode, parameters: Object) -> str:
    field = "modelName" if node.type == "lmChatGoogleGemini" else "model"
    if field not in node.parameters:
        defaults = MODEL_TYPES[node.type].default_models.items()
        parameters = {field: next((name for since, name in reversed(defaults) if node.version >= since), "")}
    if not (name := text_at(parameters, field) or text_at(parameters, field, "value")):
        raise InvalidInput(f"'{node.name}' names no model. Choose one, or mend its expression.")
    return name.removeprefix("models/") if field == "modelName" else name


def _url_of(node: WorkflowNode, options: Object, credential: Any, given: AgentInput) -> str | None:
    """The base URL from the host's credential, unless it is just the provider's default. Otherwise the
    export's.
    """
    kind = MODEL_TYPES[node.type]
    url = next(
        filter(None, (text_at(credential, name) for name in ("url", "baseUrl", "host", "endpoint"))), None
    )
    if not url and (resource := text_at(credential, "resourceName")):
        url = f"https://{resource}.openai.azure.com"
    if url and kind.provider == "gemini" and not urlsplit(url).path.strip("/"):
        url = f"{url.rstrip('/')}/v1beta/openai"
    if url and url.rstrip("/") != SERVICES[kind.provider].url:
        return url
    if not (written := text_at(options, "baseURL")):
        return None
    allowed = given.setup.allowed_hosts
    if allowed is None and "{{" in str(at_path(node.parameters, "options", "baseURL")):
        raise AccessDenied(
            f"The base URL of '{node.name}' comes from an expression, so it gets no key. "
            "Put the `url` in the credential, or name the allowed hosts."
        )
    check_host(written, allowed)
    return written


def _extra_body(provider: str, options: Object) -> Object:
    body = {field: options[name] for name, field in _SAMPLING.items() if name in options}
    shape = options.get("responseFormat") or (options.get("format") == "json" and "json_object")
    if provider == "openai-responses":
        body = {name: body[name] for name in body.keys() & {"top_p", "service_tier"}} | _text_format(options)
    elif shape == "json_object":
        body["response_format"] = {"type": shape}
    if provider == "anthropic":
        body |= present(top_k=_positive(options.get("topK")), thinking=_thinking(options))
    extra = options.get("extraBody") or {}
    if not isinstance(extra := json_or(None, extra) if isinstance(extra, str) else extra, dict):
        raise InvalidInput("A model's Extra Body must be a JSON object. Mend it in the workflow.")
    return body | extra


def _text_format(options: Object) -> Object:
    chosen = object_at(options, "textFormat", "textOptions")
    shape = {"type": chosen.get("type", "text")}
    if shape["type"] == "json_schema":
        schema = chosen.get("schema")
        shape |= present(
            name=chosen.get("name", "my_schema"),
            schema=json_or(None, schema) if isinstance(schema, str) else schema,
            strict=chosen.get("strict"),
        )
    return {"text": present(format=shape, verbosity=chosen.get("verbosity"))} if chosen else {}


def _thinking(options: Object) -> Object | None:
    if options.get("thinkingMode") == "adaptive":
        return {"type": "adaptive"}
    if options.get("thinking") is True or options.get("thinkingMode") == "manual":
        return {"type": "enabled", "budget_tokens": options.get("thinkingBudget", 1024)}
    return None


def _positive(value: Any) -> Any:
    """n8n writes -1 for no limit."""
    return value if isinstance(value, int | float) and value > 0 else None
