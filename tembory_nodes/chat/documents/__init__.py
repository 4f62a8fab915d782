"""Documents attached to a chat, and their text."""
