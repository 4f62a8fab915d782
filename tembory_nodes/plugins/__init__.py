"""Hook specifications, the registry and the Node protocol."""
