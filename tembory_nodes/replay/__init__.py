"""Replays recorded n8n executions through memory and the guard.

`sources` finds executions, `executions` reads their turns, `timeline` orders those, and `player` and
`importer` drive the nodes with them. No tool is called, and no model but a summary model.
"""
