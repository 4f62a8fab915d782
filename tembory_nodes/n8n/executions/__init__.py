"""Turns one recorded n8n execution into the turns of its agents. Pure functions, with no I/O."""
