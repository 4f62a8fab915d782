"""Finds the JSON, XML and code in a model's reply."""
