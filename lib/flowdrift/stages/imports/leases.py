"""Spark's side of reading subscriber maps. A task reads a file, and passes on only pseudonyms."""

import hashlib
from collections.abc import Iterable, Iterator
from datetime import date
from functools import partial

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from flowdrift.capture.lease_rows import HIDDEN_LEASES, hidden_leases
from flowdrift.capture.leases import Scope
from flowdrift.capture.pseudonyms import Pseudonyms
from flowdrift.errors import ExitStatus, InputError
from flowdrift.files.location import Location
from flowdrift.files.subscriber_maps import SubscriberMap
from flowdrift.stages.context import Context
from flowdrift.stages.outcome import Outcome, counted
from flowdrift.tables.labels import SUBSCRIBER_LEASES
from flowdrift.transforms.leases import OPEN, ended_by_later_leases, last_day, overlaps
from flowdrift.warehouse.subscribers import Naming, note_naming

_READ = HIDDEN_LEASES.append(pa.field("source", pa.string())).append(pa.field("fault", pa.string()))
_LISTED = 10


def store_leases(context: Context, files: list[Location]) -> Outcome:
    """Every step can be repeated, and the caller notes the files last."""
    frames, warehouse = context.frames, context.warehouse
    pseudonyms = Pseudonyms.of(context.pseudonym_key, context.settings.ingest)
    read = partial(_read, files=files, pseudonyms=pseudonyms, time_zone=warehouse.time_zone)
    numbers = context.spark.range(len(files), numPartitions=len(files))
    leases = numbers.mapInArrow(read, from_arrow_schema(_READ)).localCheckpoint()
    summary = (
        leases.groupBy("fault", "sensor", "prefix_length")
        .agg(F.count("*").alias("leases"), F.min(F.to_date("start_time")).alias("first_day"))
        .collect()
    )
    if faults := [row.fault for row in summary if row.fault]:
        raise InputError(min(faults))

    note_naming(
        warehouse,
        context.settings.ingest,
        {Scope(r.sensor or "", r.prefix_length) for r in summary},
    )
    sources = ", ".join(f"'{_source(file)}'" for file in files)
    leases = leases.withColumn("day", last_day(F.col("end_time")))
    # In order of address, the index that a task makes of each part of a file is small.
    in_order = leases.where(_has_length()).sortWithinPartitions("day", "source", "address")
    frames.replace(SUBSCRIBER_LEASES, in_order, f"source IN ({sources})")

    first_day = min((row.first_day for row in summary), default=OPEN)
    _end_open_leases(context, first_day)
    total = counted(sum(row.leases for row in summary), "row")
    outcome = Outcome([f"Read {total} of {counted(len(files), 'subscriber map')}."])
    _list_overlaps(context, files, first_day, outcome)
    return outcome


def _source(file: Location | str) -> str:
    return hashlib.sha256(str(file).encode()).hexdigest()[:16]


def _has_length() -> Column:
    return ~F.col("end_time").eqNullSafe(F.col("start_time"))


def _read(
    batches: Iterable[pa.RecordBatch], files: list[Location], pseudonyms: Pseudonyms, time_zone: str
) -> Iterator[pa.RecordBatch]:
    for file in (files[number] for batch in batches for number in batch["id"].to_pylist()):
        try:
            for rows in hidden_leases(SubscriberMap(file), pseudonyms, time_zone):
                more = pa.repeat(_source(file), rows.num_rows), pa.nulls(rows.num_rows, "string")
                yield from pa.table([*rows.columns, *more], schema=_READ).to_batches()
        except InputError as fault:
            yield pa.RecordBatch.from_pylist([{"fault": str(fault)}], _READ)


def _since(context: Context, first_day: date) -> tuple[DataFrame, int]:
    """The stored leases that last until this day or longer, and their number."""
    rows = context.warehouse.rows_by_day(SUBSCRIBER_LEASES)
    days = {day: count for day, count in rows.items() if day >= first_day}
    return context.frames.read(SUBSCRIBER_LEASES, days), sum(days.values())


def _end_open_leases(context: Context, first_day: date) -> None:
    if OPEN not in context.warehouse.rows_by_day(SUBSCRIBER_LEASES):
        return
    ended = ended_by_later_leases(_since(context, first_day)[0]).localCheckpoint()
    if not ended.isEmpty():
        context.frames.append(SUBSCRIBER_LEASES, ended.where(_has_length()))
        open_ones = ended.select("source", "row", F.lit(OPEN).alias("day"))
        context.frames.delete_matching(SUBSCRIBER_LEASES, open_ones)


def _list_overlaps(
    context: Context, files: list[Location], first_day: date, outcome: Outcome
) -> None:
    leases, count = _since(context, first_day)
    new = [_source(file) for file in files]
    is_new = F.col("source").isin(new) | F.col("other_source").isin(new)
    found = overlaps(leases, count).where(is_new).localCheckpoint()
    if not (pairs := found.count()):
        return
    paths = (*Naming.read(context.warehouse.location).maps, *map(str, files))
    path_of = {_source(path): path for path in paths}
    outcome.lines.append(
        f"{counted(pairs, 'pair')} of rows give one address and port to two subscribers at once. "
        "Flows there go by their address. Rows count from 1 below the header."
    )
    outcome.tables["overlapping_rows"] = [
        {
            "file": path_of.get(row["source"]),
            "row": row["row"],
            "other_file": path_of.get(row["other_source"]),
            "other_row": row["other_row"],
            "from": row["at"],
        }
        for row in found.orderBy("at", "row", "other_row").limit(_LISTED).toArrow().to_pylist()
    ]
    outcome.exit_status = ExitStatus.DAMAGED_INPUT
