"""From stored turns to a context under a budget."""
