"""Decides whether a tool may run, and records what came of it."""
