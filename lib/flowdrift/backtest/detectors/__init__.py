"""Drift detectors, ours and others, scored against the truth."""
