"""A room for each family of commands: read, transform, write."""
