"""`infer`: flows to predictions, and predictions to counts."""
