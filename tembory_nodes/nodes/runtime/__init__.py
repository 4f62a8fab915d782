"""Runs any node on its items."""
