"""The execution-frame adapter: an n8n agent's tool calls for one run and one item."""
