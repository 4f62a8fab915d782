"""Replays recorded n8n executions through memory and the guard.

`timeline` orders the recorded turns, and `player` drives the nodes with them. No tool is called,
and no model but a summary model.
"""
