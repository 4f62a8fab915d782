"""Expressions, the node runtime and the built-in nodes."""
