"""n8n's `={{ … }}` expressions, as far as they only access data. Nothing here runs code."""
