"""The one message type, its codec for each format, and the reading of a model's reply."""
