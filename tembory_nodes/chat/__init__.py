"""Prompts, documents, tools and the agent's loop."""
