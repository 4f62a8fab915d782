"""n8n's two HTTP tools."""
