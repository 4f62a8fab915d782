"""Puts a streamed reply together, so that it can be read like a whole one. One module for each API."""
