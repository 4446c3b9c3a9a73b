"""Commits to Delta."""

import time
from collections.abc import Collection, Sequence
from datetime import date

from deltalake.transaction import AddAction, CommitProperties, RemoveAction, Transaction

from flowdrift.tables.declaration import Table
from flowdrift.warehouse.store import Warehouse


def replace_days(
    warehouse: Warehouse, table: Table, files: Sequence[AddAction], days: Collection[date]
) -> None:
    """In one commit, swap all that these days hold for these files."""
    delta = warehouse.delta(table)
    partitions = [("day", "in", [str(day) for day in days])]
    delta.create_write_transaction(list(files), "overwrite", delta.schema(), ["day"], partitions)


def swap_files(
    warehouse: Warehouse,
    table: Table,
    added: Sequence[AddAction],
    removed: Collection[str],
    mark: tuple[str, int],
) -> None:
    """In one commit, which carries a writer's name and number, swap the files at these paths."""
    now_ms, gone = time.time_ns() // 1_000_000, set(removed)
    removals = [
        RemoveAction(
            path=path,
            data_change=True,
            deletion_timestamp=now_ms,
            size=size,
            partition_values={"day": str(day)},
        )
        for path, size, day in warehouse.files(table, "path", "size_bytes", "partition.day")
        if path in gone
    ]
    delta = warehouse.delta(table)
    properties = CommitProperties(app_transactions=[Transaction(*mark)])
    delta.create_write_transaction(
        [*added, *removals], "append", delta.schema(), ["day"], commit_properties=properties
    )
