"""What executors run for `ingest`. The JVM only shuffles parcels; it never handles a flow.

What a task has to tell the driver goes in a parcel of the kind NEWS.
"""

import json
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from deltalake.transaction import AddAction

from flowdrift.capture.meter import meter_task
from flowdrift.capture.notes import Step
from flowdrift.capture.pieces import Kind, Parcel, Report, Rules, Span, Task, whole_buckets
from flowdrift.capture.rows import stitch_parcels
from flowdrift.errors import WarehouseError
from flowdrift.files.location import Location
from flowdrift.stages.ingest import lookups
from flowdrift.stages.ingest.changes import Changes, count_flows
from flowdrift.stages.ingest.quality import tally
from flowdrift.stages.ingest.reach import STATISTICS_ROUNDING, Reach, StoredFile
from flowdrift.tables.declaration import Table
from flowdrift.tables.traffic import FLOWS, FUTURE_FLOWS
from flowdrift.warehouse import direct

Item = TypeVar("Item")

PARCELS = "piece long, sensor string, bucket long, data binary, kind long"

_PARCELS = pa.schema(
    {"piece": pa.int64(), "sensor": pa.string(), "bucket": pa.int64(), "data": pa.binary()}
    | {"kind": pa.int64()}
)
_BATCH_BYTES = 8 << 20
_FILE_BYTES = 160 << 20
_ROWS_WORTH_SPARING = 20_000


@dataclass(frozen=True)
class Shelves:
    """Where stitched flows go."""

    warehouse: Location
    open_after: datetime
    """Flows that may go on get files of their own, so the next run need not rewrite the others."""
    closed_days: frozenset[date]
    latest_day: date
    future_days_held: frozenset[date]
    """Those whose flows are being read for a second time, and have been set aside already."""
    labelled: pa.Array
    """Ids of the stored flows within reach that have a label from a person or a file."""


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


def _news(content: Report | Changes) -> Parcel:
    return Parcel(0, "", 0, pickle.dumps(content), Kind.NEWS)


def meter(task: Task, rules: Rules) -> Iterator[Parcel]:
    for result in meter_task(task, rules):
        yield _news(result) if isinstance(result, Report) else result


def reopen(
    file: StoredFile, reach: Reach, recounted: set[date], rules: Rules, warehouse: Location
) -> Iterator[Parcel]:
    """Send the flows that are within reach to be stitched, and copy the rest to a new file."""
    changes, parcels = Changes(), list[Parcel]()
    try:
        for batch in _read(file):
            parcels += _by_bucket(batch.filter(reach.holds(batch)), rules)
            if file.day in recounted:
                changes.quality.update(tally(batch.filter(batch["meter_state"].is_valid())))
    except WarehouseError:
        yield _news(Changes(unreadable=[file]))
        return
    if parcels:
        rest = (batch.filter(~reach.holds(batch)) for batch in _read(file))
        changes.removed, changes.added = [file], _write(warehouse, FLOWS, file.day, rest)
    yield from (*parcels, _news(changes))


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
            rows = own[start:stop].serialize().to_pybytes()
            yield Parcel(0, sensor, int(bucket), rows, Kind.STORED_ROWS)


def pass_on(
    parcels: Iterable[Parcel],
    step: type[Step],
    rules: Rules,
    spans: Mapping[str, list[Span]],
    folder: Location,
) -> Iterator[Parcel]:
    """One step from notes to hints. It keeps what the next run will need for the same step."""
    kept = []
    for sensor, group in whole_buckets(parcels):
        replies = step(group)
        yield from replies.parcels(sensor, rules)
        notes = replies.to_remember(spans[sensor])
        kept.append((sensor, notes.with_names(rules.pseudonyms.hide_names(notes.names(), sensor))))
    lookups.remember(folder, kept)


def stitch(parcels: Iterable[Parcel], rules: Rules, shelves: Shelves) -> Iterator[Parcel]:
    changes = Changes()
    rows = _rows_to_store(parcels, rules, shelves, changes)
    for batches in _in_groups(rows, lambda batch: batch.nbytes, _FILE_BYTES):
        is_open = pc.field("end_time") >= shelves.open_after
        is_large = sum(batch.num_rows for batch in batches) > _ROWS_WORTH_SPARING
        for day in {day for batch in batches for day in batch["day"].unique().to_pylist()}:
            is_of_day, is_future = pc.field("day") == day, day > shelves.latest_day
            table, added = (
                (FUTURE_FLOWS, changes.future_files) if is_future else (FLOWS, changes.added)
            )
            for wanted in (is_of_day & is_open, is_of_day & ~is_open) if is_large else (is_of_day,):
                own = (batch.filter(wanted) for batch in batches if len(batch))
                added += _write(shelves.warehouse, table, day, own)
    yield _news(changes)


def _rows_to_store(
    parcels: Iterable[Parcel], rules: Rules, shelves: Shelves, changes: Changes
) -> Iterator[pa.RecordBatch]:
    closed, held = (
        pa.array(days, pa.date32()) for days in (shelves.closed_days, shelves.future_days_held)
    )
    for flows, replaced, heirs, unchanged, repeated in stitch_parcels(parcels, rules):
        changes.repeated_packets += repeated
        changes.note_labels(replaced, flows.take(heirs), shelves.labelled)
        is_late = np.asarray(pc.is_in(flows["day"], closed))
        is_future = np.asarray(pc.greater(flows["day"], shelves.latest_day))
        if not (is_current := ~(is_late | is_future)).all():
            changes.too_late.update(count_flows(flows.filter(is_late)))
            future = flows.filter(is_future & ~np.asarray(pc.is_in(flows["day"], held)))
            changes.future.update(count_flows(future))
            yield future
            flows, heirs = flows.filter(is_current), np.cumsum(is_current)[heirs] - 1
        changes.quality.update(tally(flows))
        changes.quality.subtract(tally(replaced))
        changes.note_days(flows, replaced, heirs)
        yield from (flows, unchanged)


def _write(
    warehouse: Location, table: Table, day: date, batches: Iterable[pa.RecordBatch]
) -> list[AddAction]:
    """One file or none, with the statistics by which `Reach.files` passes it over."""
    starts, ends = [], []

    def noted() -> Iterator[pa.RecordBatch]:
        for batch in filter(len, batches):
            starts.append(pc.min(batch["start_time"]).as_py())
            ends.append(pc.max(pc.coalesce(batch["end_time"], batch["start_time"])).as_py())
            yield batch

    if (added := direct.write_file(warehouse / table.name, table, day, noted())) is None:
        return []
    stats = json.loads(added.stats)
    stats["minValues"]["start_time"] = min(starts).isoformat(timespec="milliseconds")
    stats["maxValues"]["end_time"] = (max(ends) + STATISTICS_ROUNDING).isoformat(
        timespec="milliseconds"
    )
    return [replace(added, stats=json.dumps(stats))]
