"""Runs nodes from workflow files, Prefect and agent frameworks."""
