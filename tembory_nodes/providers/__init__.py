"""Clients for chat and embedding models."""
