"""Documents as text that says what a person would see, and that names what could not be read."""

from tembory_nodes.chat.documents.reader import Document, DocumentReader

__all__ = ["Document", "DocumentReader"]
