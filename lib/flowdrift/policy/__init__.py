"""Decisions: numbers in, a verdict and its evidence out; no Spark and no torch."""
