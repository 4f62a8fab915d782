"""The default database, installed and started on first use."""
