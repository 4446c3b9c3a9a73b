"""What the stored verdicts say, for `evolve`, `status` and alerts. No Spark."""

import pyarrow.compute as pc

from flowdrift.policy.drift.state import OpenDrift, open_drift
from flowdrift.tables.drift import DRIFT_WINDOWS
from flowdrift.warehouse.store import Warehouse

_COLUMNS = ("day", "model_id", "label", "window_end", "state", "since", "reason", "faulty_sensors")
_RECENT_DAYS = 60


def read_open_drift(warehouse: Warehouse, model_id: str) -> OpenDrift:
    """From the newest judged days only, so that the time does not grow with history."""
    days = list(warehouse.rows_by_day(DRIFT_WINDOWS))[-_RECENT_DAYS:]
    wanted = (pc.field("model_id") == model_id) | pc.field("label").is_null()
    windows = warehouse.read(DRIFT_WINDOWS, _COLUMNS, days=days, where=wanted)
    return open_drift(windows.to_pylist(), model_id)
