"""Ends the leases that a map left open, and finds those that contradict each other."""

from collections.abc import Iterable, Iterator
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from flowdrift.capture.lease_index import LeaseIndex

OPEN = date.max
LEASES_PER_TASK = 500_000
_OVERLAP = "source string, row bigint, other_source string, other_row bigint, at timestamp"


def last_day(end_time: Column) -> Column:
    return F.coalesce(F.to_date(end_time), F.lit(OPEN))


def ended_by_later_leases(leases: DataFrame) -> DataFrame:
    """The open leases that another of the same address and ports follows, with its start as end.

    One that has a twin, such as the record of its own stop, gets no length at all.
    """
    block = Window.partitionBy("address", "first_port", "last_port")
    in_order = block.orderBy("start_time", F.col("end_time").isNotNull(), "source", "row")
    start, client = (F.lead(name).over(in_order) for name in ("start_time", "client"))
    is_followed = (start > F.col("start_time")) | (client == F.col("client"))
    marked = leases.withColumn("next_start", F.when(is_followed, start))
    ended = marked.where(F.col("end_time").isNull() & F.col("next_start").isNotNull())
    return ended.withColumns(
        {"end_time": F.col("next_start"), "day": last_day(F.col("next_start"))}
    ).drop("next_start")


def overlaps(leases: DataFrame, count: int) -> DataFrame:
    """One row for each pair of leases that give an address and port to two subscribers at once."""
    shared_out = leases.repartition(count // LEASES_PER_TASK + 1, "address")
    return shared_out.mapInArrow(_overlaps, _OVERLAP).distinct()


def _overlaps(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    if not (own := [batch for batch in batches if batch.num_rows]):
        return
    leases = pa.concat_batches(own).sort_by([("source", "ascending"), ("row", "ascending")])
    for these, those in LeaseIndex(leases).overlapping():
        differ = np.asarray(pc.not_equal(*(leases["client"].take(r) for r in (these, those))))
        these, those = these[differ], those[differ]
        one, other = (leases.take(pick(these, those)) for pick in (np.minimum, np.maximum))
        starts = one["start_time"], other["start_time"]
        at = pc.if_else(pc.greater(*starts), *starts)
        yield pa.record_batch(
            [one["source"], one["row"], other["source"], other["row"], at],
            ["source", "row", "other_source", "other_row", "at"],
        )
