"""The Spark side of `ingest`: meter, shuffle by endpoints, stitch, and commit to `flows` once."""

import logging
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from typing import Any

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from flowdrift.capture.files import to_time
from flowdrift.capture.intake import Intake
from flowdrift.capture.pieces import Parcel, Rules, bucket_bits_for
from flowdrift.stages.context import Context
from flowdrift.stages.ingest import tasks as ingest_tasks
from flowdrift.stages.ingest.journal import CHANGES, STAGE, WRITER_ID, Journal
from flowdrift.stages.ingest.quality import quality_after
from flowdrift.stages.ingest.reach import STATISTICS_ROUNDING, Reach
from flowdrift.stages.ingest.tasks import NEWS, PARCELS, FileChanges, as_batches, as_parcels
from flowdrift.stages.outcome import counted
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse import commits

_CAPTURE_BYTES_PER_STITCH_TASK = 4 << 30
_STORED_FLOWS_PER_STITCH_TASK = 5_000_000
_PROGRESS_EVERY_S = 15

log = logging.getLogger(__name__)


def meter_and_store(context: Context, intake: Intake) -> Journal:
    warehouse = context.warehouse
    with ExitStack() as cleanup:
        change = _prepare(context, intake, cleanup)
    days = sorted(change.days)
    if not days:
        journal = Journal.of(warehouse, intake)
        journal.apply(warehouse)
        return journal

    journal = Journal.of(warehouse, intake, days, quality_after(warehouse, change.quality, days))
    with context.ledger.attempt(STAGE, days, changes=CHANGES) as attempt:
        journal.save(warehouse)
        removed = [file.path for file in change.removed]
        commits.swap_files(warehouse, FLOWS, change.added, removed, (WRITER_ID, journal.number))
        journal.apply(warehouse)
        stored = warehouse.rows_by_day(FLOWS)
        attempt.counts.update({day: {"flows": stored.get(day, 0)} for day in days})
    return journal


def _prepare(context: Context, intake: Intake, cleanup: ExitStack) -> FileChanges:
    """Write the new files of `flows`. They are no part of it until they are committed."""
    warehouse, files = context.warehouse, intake.unread
    size = sum(file.size for file in files)
    log.info(f"Reading {counted(len(files), 'capture file')} ({size / 1e6:,.1f} MB).")
    bits = bucket_bits_for(files, max(warehouse.rows_by_day(FLOWS).values(), default=0))
    rules = Rules.of(context.pseudonym_key, context.settings.ingest, warehouse.time_zone, bits)
    folder, cores = warehouse.location_of(FLOWS), context.spark.sparkContext.defaultParallelism
    parcels, change = _Parcels(context.spark, cleanup), FileChanges()

    intake.read(partial(parcels.make, "Metering", partial(ingest_tasks.meter, rules=rules)), cores)
    if not intake.new_packets:
        return change

    reach = Reach.around(intake.spans, rules.idle_us)
    reopen = partial(ingest_tasks.reopen, reach=reach, rules=rules, folder=folder)
    for own in parcels.make("Finding open flows", reopen, reach.files(warehouse)):
        change.include(own)

    stitch_tasks = max(
        min(cores, parcels.tasks),
        size // _CAPTURE_BYTES_PER_STITCH_TASK,
        sum(file.rows for file in change.removed) // _STORED_FLOWS_PER_STITCH_TASK,
    )
    data_ends = min(max(last for _, last in spans) for spans in intake.spans.values() if spans)
    open_after = to_time(data_ends - rules.idle_us) - 3 * STATISTICS_ROUNDING
    stitch = partial(ingest_tasks.stitch, rules=rules, folder=folder, open_after=open_after)
    for own in parcels.shuffle_into("Stitching", stitch, stitch_tasks, leave_out=intake.revoked):
        change.include(own)
    return change


class _Parcels:
    """Runs tasks and returns their news. Parcels stay on executors' disks until `cleanup` ends."""

    def __init__(self, spark: SparkSession, cleanup: ExitStack) -> None:
        self._spark, self._cleanup = spark, cleanup
        self._made: list[DataFrame] = []
        self.tasks = 0

    def make(self, doing: str, work: Callable[[Any], Iterable[Parcel]], jobs: Sequence) -> list:
        if not jobs:
            return []
        shared = self._spark.sparkContext.broadcast([pickle.dumps(job) for job in jobs])
        self._cleanup.callback(shared.destroy)

        def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                for number in batch["id"].to_pylist():
                    yield from as_batches(work(pickle.loads(shared.value[number])))

        numbers = self._spark.range(len(jobs), numPartitions=len(jobs))
        made = numbers.mapInArrow(run, PARCELS).persist(StorageLevel.DISK_ONLY)
        self._cleanup.callback(made.unpersist)
        self._made.append(made)
        self.tasks += len(jobs)
        return self._news(doing, made)

    def shuffle_into(
        self,
        doing: str,
        work: Callable[[Iterable[Parcel]], Iterable[Parcel]],
        tasks: int,
        leave_out: set[int],
    ) -> list:
        stands = (F.col("bucket") != NEWS) & ~F.col("piece").isin(sorted(leave_out))
        parcels = reduce(DataFrame.unionByName, self._made).where(stands)
        shuffled = parcels.repartitionById(tasks, (F.col("bucket") % tasks).cast("int"))
        results = shuffled.sortWithinPartitions("sensor", "bucket").mapInArrow(
            lambda batches: as_batches(work(as_parcels(batches))), PARCELS
        )
        return self._news(doing, results)

    def _news(self, doing: str, results: DataFrame) -> list:
        with _progress(self._spark, doing):
            rows = results.where(F.col("bucket") == NEWS).collect()
        return [pickle.loads(row.data) for row in rows]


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
