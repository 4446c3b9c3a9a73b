"""Storage: Delta reads and writes, the Spark session, model registry, run ledger and lock."""
