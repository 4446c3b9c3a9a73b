"""`import`: flows that were metered elsewhere."""
