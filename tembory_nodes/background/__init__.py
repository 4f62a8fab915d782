"""The package's own threads: the bridge from async code, and the heartbeat that keeps leases alive."""
