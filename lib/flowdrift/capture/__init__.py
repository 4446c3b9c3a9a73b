"""Capture bytes to flow rows. The only package that knows NFStream; no Spark."""
