"""Counts to verdicts on drift."""
