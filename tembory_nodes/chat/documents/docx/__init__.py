"""Word documents. They are streamed, since the tree of a long one takes gigabytes."""

from tembory_nodes.chat.documents.docx.document import read_docx

__all__ = ["read_docx"]
