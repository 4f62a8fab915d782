"""Traces and metrics for OpenTelemetry. No other layer knows their names."""
