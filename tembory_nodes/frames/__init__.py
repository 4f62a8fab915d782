"""Reads the tool calls out of an n8n agent's execution frame."""
