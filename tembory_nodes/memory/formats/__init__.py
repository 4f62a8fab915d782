"""The formats that a context can take."""

from tembory_nodes.contract.errors import InvalidInput
from tembory_nodes.memory.formats.documents import ContractLayout, TextLayout
from tembory_nodes.memory.formats.layout import Layout
from tembory_nodes.memory.formats.messages import (
    AnthropicLayout,
    HistoryLayout,
    LangChainLayout,
    OpenAiLayout,
    history_entries,
)

__all__ = ["Layout", "history_entries", "layout_for"]

_LAYOUTS: dict[str, Layout] = {
    "openai": OpenAiLayout(),
    "anthropic": AnthropicLayout(),
    "langchain": LangChainLayout(),
    "history": HistoryLayout(),
    "text": TextLayout(),
    "contract": ContractLayout(),
}


def layout_for(name: str) -> Layout:
    if not isinstance(name, str) or name not in _LAYOUTS:
        raise InvalidInput(f"There is no format {name!r}. Use one of: {', '.join(_LAYOUTS)}.")
    return _LAYOUTS[name]
