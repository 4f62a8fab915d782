"""What is derived from a turn so that it can be found again, and from a query to find it."""
