"""Spark tasks that read and write a table's Parquet files themselves, with Arrow.

Passing arrays through the JVM's rows costs several times as much. A task only ever creates files
with new names, and they join the table when the driver commits them. So a task may run twice, and
VACUUM removes what a failed one leaves.
"""

import json
import math
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake.transaction import AddAction

from flowdrift.errors import WarehouseError
from flowdrift.failures import unreadable_file
from flowdrift.files.location import Location, sync_to_disk
from flowdrift.tables.declaration import Table, with_nulls
from flowdrift.warehouse.store import Warehouse

_ALL_DIFFERENT = ("flow_id", "start_time", "end_time", "confidence", "next_probabilities")
_BATCH_ROWS = 65_536
_FEWEST_TASK_ROWS = 20_000
_MOST_TASK_ROWS = 2_000_000


@dataclass(frozen=True)
class Piece:
    """Every `parts`-th row group of a file, starting with number `part`."""

    file: Location
    part: int
    parts: int

    def batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        filesystem, path = self.file.arrow
        with pq.ParquetFile(path, filesystem=filesystem, page_checksum_verification=True) as file:
            stored = [name for name in schema.names if name in file.schema_arrow.names]
            for group in range(self.part, file.num_row_groups, self.parts):
                for batch in file.iter_batches(_BATCH_ROWS, [group], stored, False):
                    yield with_nulls(batch, schema).select(schema.names).cast(schema)


@dataclass(frozen=True)
class TaskInput:
    """One task's rows, all of one day."""

    day: date
    pieces: list[Piece]

    def batches(self, table: Table, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """In the declared types, whichever writer made the file. A column it lacks is NULL."""
        schema = pa.schema(table.arrow_schema.field(name) for name in columns)
        for piece in self.pieces:
            try:
                yield from piece.batches(schema)
            except (pa.ArrowException, OSError) as error:
                if isinstance(error, MemoryError):
                    raise
                raise WarehouseError(unreadable_file(piece.file)) from error


def share_out(
    warehouse: Warehouse, table: Table, days: Collection[date], cores: int
) -> list[TaskInput]:
    """These days of a table that is partitioned by day, in shares of about one size."""
    files = warehouse.files_of_days(table, days)
    total = sum(rows for _, rows, _ in files)
    # Whole waves of tasks, so that no core waits idle for the last one.
    waves = max(1, math.ceil(total / cores / _MOST_TASK_ROWS))
    size = max(total / cores / waves, _FEWEST_TASK_ROWS)
    shares: list[TaskInput] = []
    filled = 0.0
    for day, rows, file in files:
        parts = math.ceil(rows / size)
        for part in range(parts):
            if not shares or shares[-1].day != day or filled + rows / parts > size:
                shares.append(TaskInput(day, []))
                filled = 0
            shares[-1].pieces.append(Piece(file, part, parts))
            filled += rows / parts
    return shares


def write_file(
    folder: Location, table: Table, day: date, batches: Iterable[pa.RecordBatch]
) -> AddAction | None:
    """A new file of the day's partition, or None if there are no batches. They lack `day`."""
    batches = iter(batches)
    if (first := next(batches, None)) is None:
        return None
    schema = table.arrow_schema.remove(table.arrow_schema.get_field_index("day"))
    name = f"day={day}/part-{uuid.uuid4()}.snappy.parquet"
    filesystem, path = (folder / name).arrow
    if folder.is_local:
        filesystem.create_dir(path.rpartition("/")[0])
    rows = 0
    # Looking for repeats in a column that has none costs more than writing it.
    repeating = [
        f"{field.name}.list.element" if pa.types.is_list(field.type) else field.name
        for field in schema
        if field.name not in _ALL_DIFFERENT
    ]
    with pq.ParquetWriter(
        path,
        schema,
        filesystem,
        use_dictionary=repeating,
        write_statistics=False,
        write_page_checksum=True,
    ) as writer:
        for batch in chain([first], batches):
            writer.write_batch(with_nulls(batch, schema).select(schema.names).cast(schema))
            rows += batch.num_rows
    if folder.is_local:
        sync_to_disk([Path(path)], Path(folder.path))
    size, written_ms = filesystem.get_file_info(path).size, time.time_ns() // 1_000_000
    stats = json.dumps({"numRecords": rows, "minValues": {}, "maxValues": {}, "nullCount": {}})
    return AddAction(name, size, {"day": str(day)}, written_ms, True, stats)
