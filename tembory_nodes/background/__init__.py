"""The package's own threads: the bridge from async code, the heartbeat that keeps leases alive, and deadlines."""
