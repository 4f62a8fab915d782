"""The types, settings and errors that every layer shares."""
