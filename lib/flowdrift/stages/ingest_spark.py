"""The Spark side of `ingest`: meter, shuffle by endpoints, stitch, and commit to `flows` once."""

import logging
import pickle
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, reduce

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from flowdrift.capture.intake import Intake
from flowdrift.capture.pieces import MOST_BUCKET_BITS, Report, Rules, Task, bucket_bits_for
from flowdrift.errors import WarehouseError
from flowdrift.stages import ingest_tasks
from flowdrift.stages.context import Context
from flowdrift.stages.ingest_journal import CHANGES, STAGE, WRITER_ID, Journal, last_commit
from flowdrift.stages.ingest_reach import Reach, find_reaches, packet_days
from flowdrift.stages.outcome import counted
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse.store import on_days

_CAPTURE_BYTES_PER_STITCH_TASK = 4 << 30
_STORED_FLOWS_PER_STITCH_TASK = 5_000_000
_PROGRESS_EVERY_S = 15

log = logging.getLogger(__name__)


def meter_and_store(context: Context, intake: Intake) -> Journal:
    warehouse, files = context.warehouse, intake.unread
    stored = warehouse.rows_by_day(FLOWS)
    settings, bits = (
        context.settings.ingest,
        bucket_bits_for(files, max(stored.values(), default=0)),
    )
    rules = Rules.of(context.pseudonym_key, settings, warehouse.time_zone, bits)
    size = sum(file.size for file in files)
    log.info(f"Reading {counted(len(files), 'capture file')} ({size / 1e6:,.1f} MB).")
    cores = context.spark.sparkContext.defaultParallelism
    with ExitStack() as cleanup:
        metering = _Metering(context.spark, rules, cleanup)
        intake.read(metering.run_tasks, cores)
        reaches = find_reaches(warehouse, intake.spans, rules.idle_us)
        days = packet_days(intake.spans, warehouse.time_zone) | {reach.day for reach in reaches}
        journal = Journal.of(warehouse, intake, sorted(days))
        if not intake.new_packets:
            journal.apply(context)
            return journal

        with context.ledger.attempt(STAGE, journal.days, changes=CHANGES) as attempt:
            journal.save(warehouse)
            parcels = metering.parcels(leave_out=intake.revoked)
            if reaches:
                parcels = parcels.unionByName(_stored_parcels(context, reaches, rules))
            tasks = max(min(cores, metering.tasks), size // _CAPTURE_BYTES_PER_STITCH_TASK)
            reachable = sum(stored[day] for day in {reach.day for reach in reaches})
            tasks = max(tasks, reachable // _STORED_FLOWS_PER_STITCH_TASK)
            _commit(context, _stitched(parcels, rules, tasks), reaches, journal.number)
            journal.apply(context)
            stored = warehouse.rows_by_day(FLOWS)
            attempt.counts.update({day: {"flows": stored.get(day, 0)} for day in journal.days})
    return journal


class _Metering:
    """Runs rounds of tasks. Their parcels stay on the executors' disks until `cleanup` ends."""

    def __init__(self, spark: SparkSession, rules: Rules, cleanup: ExitStack) -> None:
        self._spark, self._rules, self._cleanup = spark, rules, cleanup
        self._rounds: list[DataFrame] = []
        self.tasks = 0

    def run_tasks(self, tasks: list[Task]) -> list[Report]:
        spark, rules = self._spark, self._rules
        shared = spark.sparkContext.broadcast([pickle.dumps(task) for task in tasks])
        self._cleanup.callback(shared.destroy)

        def meter(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                for number in batch["id"].to_pylist():
                    yield from ingest_tasks.meter(shared.value[number], rules)

        numbers = spark.range(len(tasks), numPartitions=len(tasks))
        results = numbers.mapInArrow(meter, ingest_tasks.PARCELS).persist(StorageLevel.DISK_ONLY)
        self._cleanup.callback(results.unpersist)
        self._rounds.append(results)
        self.tasks += len(tasks)
        is_report = F.col("bucket") == ingest_tasks.REPORT_BUCKET
        with _progress(spark, "Metering"):
            return [pickle.loads(row.data) for row in results.where(is_report).collect()]

    def parcels(self, leave_out: set[int]) -> DataFrame:
        is_parcel = F.col("bucket") != ingest_tasks.REPORT_BUCKET
        stands = ~F.col("piece").isin(sorted(leave_out))
        parcels = reduce(DataFrame.unionByName, self._rounds).where(is_parcel & stands)
        return parcels.select("sensor", "bucket", "data")


def _is_reached(reach: Reach) -> Column:
    first, last = (F.timestamp_micros(F.lit(time)) for time in reach.span)
    is_own = (F.col("sensor") == reach.sensor) & (F.col("day") == reach.day)
    return is_own & (F.col("end_time") >= first) & (F.col("start_time") <= last)


def _any(conditions: list[Column]) -> Column:
    """As a balanced tree, since a chain of hundreds overflows Spark's stack."""
    half = len(conditions) // 2
    return _any(conditions[:half]) | _any(conditions[half:]) if half else conditions[0]


def _stored_parcels(context: Context, reaches: list[Reach], rules: Rules) -> DataFrame:
    """A flow's id begins with the hash of its endpoints, and so with its bucket."""
    leading_bits = F.conv(F.substring("flow_id", 1, MOST_BUCKET_BITS // 4), 16, 10).cast("long")
    bucket = F.shiftright(leading_bits, MOST_BUCKET_BITS - rules.bucket_bits)
    flows = context.frames.read(FLOWS, {reach.day for reach in reaches})
    reached = flows.where(F.col("meter_state").isNotNull() & _any(list(map(_is_reached, reaches))))
    return reached.select("sensor", bucket.alias("bucket"), F.col("meter_state").alias("data"))


def _stitched(parcels: DataFrame, rules: Rules, tasks: int) -> DataFrame:
    shuffled = parcels.repartitionById(tasks, (F.col("bucket") % tasks).cast("int"))
    in_order = shuffled.sortWithinPartitions("sensor", "bucket")
    return in_order.mapInArrow(partial(ingest_tasks.stitch, rules=rules), FLOWS.spark_schema)


def _commit(context: Context, flows: DataFrame, reaches: list[Reach], number: int) -> None:
    spark, frames = context.spark, context.frames
    marks = {"txnAppId": WRITER_ID, "txnVersion": str(number)}
    with ExitStack() as unmark, _progress(spark, "Storing flows"):
        for name, value in marks.items():
            spark.conf.set(f"spark.databricks.delta.write.{name}", value)
            unmark.callback(spark.conf.unset, f"spark.databricks.delta.write.{name}")
        if reaches:
            days = on_days({reach.day for reach in reaches})
            same = f"old.{days} AND old.day = new.day AND old.flow_id = new.flow_id"
            merge = frames.delta(FLOWS).alias("old").merge(flows.alias("new"), same)
            merge = merge.whenMatchedDelete("new.meter_state IS NULL").whenMatchedUpdateAll()
            merge.whenNotMatchedInsertAll("new.meter_state IS NOT NULL").execute()
        else:
            frames.append(FLOWS, flows)
    if last_commit(context.warehouse) != number:
        raise WarehouseError(
            "Delta Lake did not mark the commit to `flows`, so a retry could count packets twice. "
            "Use the delta-spark release that flowdrift pins."
        )


@contextmanager
def _progress(spark: SparkSession, doing: str) -> Iterator[None]:
    is_over = threading.Event()

    def tell() -> None:
        while not is_over.wait(_PROGRESS_EVERY_S):
            tracker = spark.sparkContext.statusTracker()
            for stage in filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds())):
                log.info(f"{doing}: {stage.numCompletedTasks:,} of {stage.numTasks:,} tasks done.")

    threading.Thread(target=tell, daemon=True).start()
    try:
        yield
    finally:
        is_over.set()
