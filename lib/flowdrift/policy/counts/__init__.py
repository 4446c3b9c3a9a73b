"""Scored flows to the counts that drift is judged from."""
