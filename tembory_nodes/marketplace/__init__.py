"""Finds, installs and scaffolds plugins."""
