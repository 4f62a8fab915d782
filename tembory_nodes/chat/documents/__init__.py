"""Documents as text that says what a person would see, and that names what could not be read."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["Document", "DocumentReader"]

if TYPE_CHECKING:
    from tembory_nodes.chat.documents.reader import Document, DocumentReader
else:

    def __getattr__(name: str) -> Any:
        """Import lazily. The process that parses a file needs neither class, and starts three times as fast
        without them.
        """
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.reader"), name)
