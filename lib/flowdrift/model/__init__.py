"""Sequence encoding, networks, scoring and weights on disk; no Spark."""
