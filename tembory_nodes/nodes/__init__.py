"""The node runtime and the built-in nodes."""
