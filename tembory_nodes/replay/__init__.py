"""Replays recorded n8n executions through memory and the guard.

`timeline` orders the recorded turns, and `player` and `session` drive the nodes with them. No tool is called,
and no model but a summary model.
"""
