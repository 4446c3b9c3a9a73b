"""Every commit to Delta, by deltalake or by Spark. Each function makes one.

`Warehouse` and `Frames` offer the common ones as methods.
"""

import json
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import date
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import pyarrow as pa
from deltalake import DeltaTable, Schema, write_deltalake
from deltalake.exceptions import CommitFailedError
from deltalake.transaction import AddAction, CommitProperties, RemoveAction, Transaction

from flowdrift.errors import WarehouseError
from flowdrift.files.location import Location, sync_to_disk
from flowdrift.tables.declaration import Table

if TYPE_CHECKING:
    from delta.tables import DeltaTable as SparkTable
    from pyspark.sql import DataFrame

    from flowdrift.warehouse.store import Warehouse


@contextmanager
def _committing(warehouse: "Warehouse", table: Table) -> Iterator[DeltaTable]:
    folder = warehouse.location_of(table)
    if folder.is_local and (unfit := set(folder.path) & set("[]|")):  # deltalake would panic
        raise WarehouseError(
            f"Delta cannot write to {warehouse.location}, because its path has {min(unfit)!r}. "
            "Rename that folder."
        )
    delta = warehouse.delta(table)
    before = delta.version()
    drop_hadoop_checksum(folder)
    yield delta
    _make_durable(folder, before)


def drop_hadoop_checksum(folder: Location) -> None:
    """deltalake rewrites _last_checkpoint but not this, and Spark then sleeps between retries."""
    if folder.is_local:
        Path(folder.path, "_delta_log/._last_checkpoint.crc").unlink(missing_ok=True)


def _make_durable(folder: Location, after_version: int) -> None:
    """Neither engine syncs a local disk, and a later record must not outlive this commit."""
    if not folder.is_local:
        return
    for version in count(after_version + 1):
        entry = Path(folder.path, f"_delta_log/{version:020}.json")
        if not entry.exists():
            return
        actions = map(json.loads, entry.read_bytes().splitlines())
        added = [Path(folder.path, unquote(a["add"]["path"])) for a in actions if "add" in a]
        sync_to_disk([*added, entry], Path(folder.path))


# Declarations


def ensure_table(where: Location, schema: pa.Schema, **details: Any) -> DeltaTable:
    """Open a table, which is made first if need be. Two runs may try at the same moment."""
    with suppress(CommitFailedError):
        made = DeltaTable.create(
            where.delta_uri,
            schema,
            mode="ignore",
            storage_options=where.delta_options,
            commit_properties=CommitProperties(max_commit_retries=0),
            **details,
        )
        if made.version() == 0:
            _make_durable(where, after_version=-1)
        return made
    return DeltaTable(where.delta_uri, storage_options=where.delta_options)


def add_columns(warehouse: "Warehouse", table: Table, columns: pa.Schema) -> None:
    with _committing(warehouse, table) as delta:
        delta.alter.add_columns(Schema.from_arrow(columns).fields)


def set_comment(warehouse: "Warehouse", table: Table, column: str | None, comment: str) -> None:
    with _committing(warehouse, table) as delta:
        if column is None:
            delta.alter.set_table_description(comment)
        else:
            delta.alter.set_column_metadata(column, {"comment": comment})


def leave_note(delta: DeltaTable, note: Mapping[str, str]) -> None:
    """Commit no rows. Raises CommitFailedError if another has committed since `delta` was read."""
    properties = CommitProperties(custom_metadata=dict(note), max_commit_retries=0)
    no_rows = pa.schema(delta.schema().to_arrow()).empty_table()
    write_deltalake(delta, no_rows, mode="append", commit_properties=properties)


# Rows that the driver holds


def append(warehouse: "Warehouse", table: Table, rows: pa.Table) -> None:
    with _committing(warehouse, table) as delta:
        write_deltalake(delta, rows, mode="append")


def replace(warehouse: "Warehouse", table: Table, rows: pa.Table, where: str | None) -> None:
    with _committing(warehouse, table) as delta:
        write_deltalake(delta, rows, mode="overwrite", predicate=where)


def upsert(warehouse: "Warehouse", table: Table, rows: pa.Table) -> None:
    same_key = " AND ".join(f'(old."{k}" IS NOT DISTINCT FROM new."{k}")' for k in table.key)
    with _committing(warehouse, table) as delta:
        merge = delta.merge(rows, same_key, source_alias="new", target_alias="old")
        merge.when_matched_update_all().when_not_matched_insert_all().execute()


def delete(warehouse: "Warehouse", table: Table, where: str) -> None:
    with _committing(warehouse, table) as delta:
        delta.delete(where)


# Files that tasks wrote


def replace_days(
    warehouse: "Warehouse", table: Table, files: Sequence[AddAction], days: Collection[date]
) -> None:
    """Swap all that these days hold for these files."""
    partitions = [("day", "in", [str(day) for day in days])]
    with _committing(warehouse, table) as delta:
        schema = delta.schema()
        delta.create_write_transaction(list(files), "overwrite", schema, ["day"], partitions)


def swap_files(
    warehouse: "Warehouse",
    table: Table,
    added: Sequence[AddAction],
    removed: Collection[str],
    mark: tuple[str, int],
) -> None:
    """Swap the files at these paths, in a commit that carries a writer's name and number."""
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
    properties = CommitProperties(app_transactions=[Transaction(*mark)])
    with _committing(warehouse, table) as delta:
        delta.create_write_transaction(
            [*added, *removals], "append", delta.schema(), ["day"], commit_properties=properties
        )


# Rows that Spark holds


def write_frame(warehouse: "Warehouse", table: Table, rows: "DataFrame", where: str | None) -> None:
    """Add the rows, in place of those that match `where`."""
    writer = rows.write.format("delta").mode("append")
    if where is not None:
        writer = writer.mode("overwrite").option("replaceWhere", where)
    with _committing(warehouse, table):
        writer.save(str(warehouse.location_of(table)))


def merge_frame(
    warehouse: "Warehouse",
    table: Table,
    target: "SparkTable",
    rows: "DataFrame",
    condition: str,
    *,
    delete: bool = False,
) -> None:
    """Upsert the rows, or delete their matches. `condition` compares `old` with `new`."""
    merge = target.alias("old").merge(rows.alias("new"), condition)
    with _committing(warehouse, table):
        if delete:
            merge.whenMatchedDelete().execute()
        else:
            merge.whenMatchedUpdateAll().whenNotMatchedInsertAll().execute()


# Upkeep


def compact(warehouse: "Warehouse", table: Table, in_spark: "SparkTable | None" = None) -> None:
    with _committing(warehouse, table) as delta:
        if in_spark is None:
            delta.optimize.compact()
        else:
            in_spark.optimize().executeCompaction()


def vacuum(warehouse: "Warehouse", table: Table, *, at_once: bool = False) -> int:
    """Remove the files that left the table a week ago, or all that left it. Says how many."""
    with _committing(warehouse, table) as delta:
        removed = delta.vacuum(
            retention_hours=0 if at_once else None,
            enforce_retention_duration=not at_once,
            dry_run=False,
            full=True,
        )
    return len(removed)
