"""The tool nodes that run here."""
