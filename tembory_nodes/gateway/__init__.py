"""The HTTP API, the model proxy and the inspector."""
