"""Tells from a workflow's export what will go wrong with its agents, and how to mend it. Nothing is run."""
