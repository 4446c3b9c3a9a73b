"""`drift-window`: counts to verdicts. It reads no flows, and needs neither Spark nor torch."""

from flowdrift.stages.drift_window.plan import due_days
from flowdrift.stages.drift_window.verdicts import run

__all__ = ["due_days", "run"]
