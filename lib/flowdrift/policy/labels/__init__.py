"""Server names to labels."""
