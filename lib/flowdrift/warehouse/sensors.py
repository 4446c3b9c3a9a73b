"""The sensors under which pseudonyms were made. Erasure needs them after the flows are retired."""

import json
from collections.abc import Iterable

from flowdrift.tables import ALL_TABLES
from flowdrift.warehouse.store import Warehouse

_FILE = "imported_sensors.json"


def remember_sensors(warehouse: Warehouse, sensors: Iterable[str]) -> None:
    """For an import; `captures` lists the sensors of `ingest` for good."""
    known = _remembered(warehouse)
    if (both := known.union(sensors)) != known:
        (warehouse.location / _FILE).write_bytes(json.dumps(sorted(both)).encode())


def known_sensors(warehouse: Warehouse) -> set[str]:
    """All but those that only a table with a row for each flow or client names."""
    sensors = _remembered(warehouse)
    for table in ALL_TABLES:
        if {"sensor", "flow_id", "client"}.intersection(table.column_names) == {"sensor"}:
            for batch in warehouse.dataset(table).to_batches(["sensor"]):
                sensors.update(batch["sensor"].drop_null().unique().to_pylist())
    return sensors


def _remembered(warehouse: Warehouse) -> set[str]:
    file = warehouse.location / _FILE
    return set(json.loads(file.read_bytes())) if file.exists() else set()
