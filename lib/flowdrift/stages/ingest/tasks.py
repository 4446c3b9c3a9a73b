"""What executors run for `ingest`. The JVM only shuffles parcels; it never handles a flow.

Each task ends with a parcel in the bucket NEWS, pickled, which the driver collects.
"""

import json
import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from deltalake.transaction import AddAction

from flowdrift.capture.pieces import STORED_ROWS, Parcel, Report, Rules, Task
from flowdrift.files.location import Location
from flowdrift.stages.ingest.quality import QualitySums, tally
from flowdrift.stages.ingest.reach import STATISTICS_ROUNDING, Reach, StoredFile
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse import direct

Item = TypeVar("Item")

PARCELS = "piece long, sensor string, bucket long, data binary"
NEWS = -1

_PARCELS = pa.schema(
    {"piece": pa.int64(), "sensor": pa.string(), "bucket": pa.int64(), "data": pa.binary()}
)
_BATCH_BYTES = 8 << 20
_FILE_BYTES = 160 << 20
_ROWS_WORTH_SPARING = 20_000


@dataclass
class FileChanges:
    """What tasks have prepared for the commit to `flows`."""

    added: list[AddAction] = field(default_factory=list)
    removed: list[StoredFile] = field(default_factory=list)
    days: set[date] = field(default_factory=set)
    """Those whose flows differ afterwards."""
    quality: QualitySums = field(default_factory=Counter)

    def include(self, other: "FileChanges") -> None:
        self.added += other.added
        self.removed += other.removed
        self.days |= other.days
        self.quality.update(other.quality)


def as_batches(parcels: Iterable[Parcel]) -> Iterator[pa.RecordBatch]:
    for group in _in_groups(parcels, lambda parcel: len(parcel.data), _BATCH_BYTES):
        yield pa.record_batch(list(map(list, zip(*group, strict=True))), schema=_PARCELS)


def as_parcels(batches: Iterable[pa.RecordBatch]) -> Iterator[Parcel]:
    for batch in batches:
        yield from map(Parcel, *batch.to_pydict().values())


def _in_groups(
    items: Iterable[Item], size_of: Callable[[Item], int], limit: int
) -> Iterator[list[Item]]:
    group, size = [], 0
    for item in items:
        group.append(item)
        if (size := size + size_of(item)) >= limit:
            yield group
            group, size = [], 0
    if group:
        yield group


def _news(content: Report | FileChanges) -> Parcel:
    return Parcel(0, "", NEWS, pickle.dumps(content))


def meter(task: Task, rules: Rules) -> Iterator[Parcel]:
    from flowdrift.capture.meter import meter_task

    for result in meter_task(task, rules):
        yield _news(result) if isinstance(result, Report) else result


def reopen(file: StoredFile, reach: Reach, rules: Rules, folder: Location) -> Iterator[Parcel]:
    """Send the flows that are within reach to be stitched, and copy the rest to a new file."""
    change = FileChanges()
    for batch in _read(file):
        if (reached := batch.filter(reach.holds(batch))).num_rows:
            change.removed = [file]
            yield from _by_bucket(reached, rules)
    if change.removed:
        rest = (batch.filter(~reach.holds(batch)) for batch in _read(file))
        change.added = _write(folder, file.day, rest)
    yield _news(change)


def _read(file: StoredFile) -> Iterator[pa.RecordBatch]:
    whole = direct.TaskInput(file.day, [direct.Piece(file.location, 0, 1)])
    for batch in whole.batches(FLOWS, [name for name in FLOWS.column_names if name != "day"]):
        day = pa.repeat(pa.scalar(file.day), batch.num_rows)
        yield batch.append_column("day", day).select(FLOWS.column_names).cast(FLOWS.arrow_schema)


def _buckets(flow_ids: pa.Array, rules: Rules) -> np.ndarray:
    """A flow's id begins with the hash of its endpoints in hexadecimal, and so with its bucket."""
    leading = pc.binary_join_element_wise("0x", pc.utf8_slice_codeunits(flow_ids, 0, 8), "")
    return leading.cast(pa.int64()).to_numpy() >> 32 - rules.bucket_bits


def _by_bucket(flows: pa.RecordBatch, rules: Rules) -> Iterator[Parcel]:
    for sensor in flows["sensor"].unique().to_pylist():
        own = flows.filter(pc.field("sensor") == sensor).sort_by("flow_id")
        buckets, starts = np.unique(_buckets(own["flow_id"], rules), return_index=True)
        for bucket, start, stop in zip(buckets, starts, [*starts[1:], len(own)], strict=True):
            yield Parcel(STORED_ROWS, sensor, int(bucket), own[start:stop].serialize().to_pybytes())


def stitch(
    parcels: Iterable[Parcel], rules: Rules, folder: Location, open_after: datetime
) -> Iterator[Parcel]:
    """Flows that may go on get files of their own, so the next run need not rewrite the others."""
    from flowdrift.capture.rows import stitch_parcels

    change = FileChanges()

    def rows() -> Iterator[pa.RecordBatch]:
        for flows, replaced, unchanged in stitch_parcels(parcels, rules):
            change.quality.update(tally(flows))
            change.quality.subtract(tally(replaced))
            change.days.update(
                flows["day"].unique().to_pylist(), replaced["day"].unique().to_pylist()
            )
            yield from (flows, unchanged)

    for batches in _in_groups(rows(), lambda batch: batch.nbytes, _FILE_BYTES):
        is_open = pc.field("end_time") >= open_after
        is_large = sum(batch.num_rows for batch in batches) > _ROWS_WORTH_SPARING
        for day in {day for batch in batches for day in batch["day"].unique().to_pylist()}:
            is_of_day = pc.field("day") == day
            for wanted in (is_of_day & is_open, is_of_day & ~is_open) if is_large else (is_of_day,):
                change.added += _write(folder, day, (b.filter(wanted) for b in batches if len(b)))
    yield _news(change)


def _write(folder: Location, day: date, batches: Iterable[pa.RecordBatch]) -> list[AddAction]:
    """One file or none, with the statistics by which `Reach.files` passes it over."""
    starts, ends = [], []

    def noted() -> Iterator[pa.RecordBatch]:
        for batch in filter(len, batches):
            starts.append(pc.min(batch["start_time"]).as_py())
            ends.append(pc.max(pc.coalesce(batch["end_time"], batch["start_time"])).as_py())
            yield batch

    if (added := direct.write_file(folder, FLOWS, day, noted())) is None:
        return []
    stats = json.loads(added.stats)
    stats["minValues"]["start_time"] = min(starts).isoformat(timespec="milliseconds")
    stats["maxValues"]["end_time"] = (max(ends) + STATISTICS_ROUNDING).isoformat(
        timespec="milliseconds"
    )
    return [replace(added, stats=json.dumps(stats))]
