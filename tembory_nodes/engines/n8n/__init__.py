"""n8n's expressions and its AI Agent, in Python."""
