"""The formats that a context can take."""

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.memory.formats.documents import ContractLayout, TextLayout
from tembory_nodes.memory.formats.layout import Layout
from tembory_nodes.memory.formats.messages import AnthropicLayout, HistoryLayout, MessageLayout, OpenAiLayout
from tembory_nodes.messages.codecs import anthropic, chat_completions, history, langchain

__all__ = ["Layout", "layout_for"]

_LAYOUTS: dict[str, Layout] = {
    "openai": OpenAiLayout(chat_completions.encode),
    "anthropic": AnthropicLayout(anthropic.encode),
    "langchain": MessageLayout(langchain.encode),
    "history": HistoryLayout(history.encode),
    "text": TextLayout(),
    "contract": ContractLayout(),
}


def layout_for(name: str) -> Layout:
    if not isinstance(name, str) or name not in _LAYOUTS:
        raise InvalidInput(f"There is no format {name!r}. Use one of: {', '.join(_LAYOUTS)}.")
    return _LAYOUTS[name]
