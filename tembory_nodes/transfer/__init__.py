"""Export and import, with n8n's chat table."""
