"""What the stored verdicts say, for `evolve`, `status` and alerts. No Spark."""

from datetime import date

import pyarrow.compute as pc

from flowdrift.policy.drift.state import OpenDrift, open_drift
from flowdrift.tables.drift import DRIFT_WINDOWS
from flowdrift.tables.history import MODELS
from flowdrift.warehouse.deliveries import Deliveries
from flowdrift.warehouse.store import Warehouse

_COLUMNS = ("day", "model_id", "label", "window_end", "state", "since", "reason", "faulty_sensors")
_RECENT_DAYS = 60


def read_open_drift(warehouse: Warehouse, model_id: str) -> OpenDrift:
    """Neither an archive from before the model's days nor a stray date speaks for the present."""
    own = pc.field("model_id") == model_id
    first_day = pc.min(warehouse.read(MODELS, ["first_day"], where=own)["first_day"]).as_py()
    first, last = first_day or date.min, Deliveries.read(warehouse).newest_day or date.max
    days = [day for day in warehouse.rows_by_day(DRIFT_WINDOWS) if first <= day <= last]
    recent = warehouse.read(DRIFT_WINDOWS, _COLUMNS, days=days[-_RECENT_DAYS:], where=own)
    has_fault = pc.field("label").is_null() & (pc.list_value_length(pc.field("faulty_sensors")) > 0)
    faults = warehouse.read(DRIFT_WINDOWS, ("day", "faulty_sensors"), where=has_fault)
    return open_drift(recent.to_pylist(), faults.to_pylist())
