"""One training loop and its launchers: files in, files out."""
