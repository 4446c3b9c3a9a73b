"""What a model learns from, and whether it may serve."""
