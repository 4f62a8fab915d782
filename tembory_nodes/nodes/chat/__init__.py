"""The AI chat node."""
