"""Pages that show what memory and the guard hold. Only `routes` and `sessions` need FastAPI."""
