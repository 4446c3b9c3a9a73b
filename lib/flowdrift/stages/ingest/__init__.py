"""`ingest` and `flows`: captures to flows."""
