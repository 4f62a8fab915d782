"""PDF files. PDFium tells where each character is, and the modules here put the page together again."""

from tembory_nodes.chat.documents.pdf.pages import read_pdf

__all__ = ["read_pdf"]
