"""Drives memory and guard with recorded n8n executions."""
