"""Where turns, facts and actions are kept: PostgreSQL, directly or behind a gateway."""
