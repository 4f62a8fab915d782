"""Finds executions and workflows in files and in n8n's API, one at a time, whatever form they were saved in."""
