"""One module for each command: read, transform, write."""
