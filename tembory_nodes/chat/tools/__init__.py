"""The chat node's tools: where they come from, and how a call runs."""
