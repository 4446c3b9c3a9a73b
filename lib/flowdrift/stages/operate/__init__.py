"""Running a warehouse: its health, alerts and report, the serving model, retention, erasure."""
