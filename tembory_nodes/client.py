"""Tembory and Conversation: store, memory and guard tied together."""
