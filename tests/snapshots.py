"""What a warehouse holds, for comparing one with another."""

from flowdrift.tables import ALL_TABLES
from flowdrift.tables.history import RUNS
from flowdrift.warehouse.store import Warehouse


def snapshot(url):
    """Every table's rows but those of `runs`, which records each attempt."""
    warehouse = Warehouse.open(url)
    return {
        table.name: sorted(map(repr, warehouse.read(table).to_pylist()))
        for table in ALL_TABLES
        if table is not RUNS
    }


def differing_tables(one, other):
    return [name for name in one if one[name] != other[name]]
