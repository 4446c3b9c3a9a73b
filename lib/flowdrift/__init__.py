"""Encrypted traffic classification that notices drift and repairs itself."""
