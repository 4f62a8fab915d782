"""All that knows n8n: live frames, expressions and recorded executions."""
