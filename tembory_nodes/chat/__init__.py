"""Prompts, documents, the tool loop and reply parsing."""
