"""The Spark side of `ingest`: meter, find names, shuffle by endpoints, and stitch."""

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
from flowdrift.capture.metering import Metering
from flowdrift.capture.notes import STEPS
from flowdrift.capture.pieces import Kind, Parcel, Rules, bucket_bits_for, widened
from flowdrift.policy.calendar import latest_possible_day
from flowdrift.stages.context import Context
from flowdrift.stages.ingest import lookups, tasks
from flowdrift.stages.ingest.changes import Changes
from flowdrift.stages.ingest.journal import IS_GIVEN
from flowdrift.stages.ingest.reach import STATISTICS_ROUNDING, Reach, StoredFile, stored_files
from flowdrift.stages.ingest.tasks import PARCELS, Shelves, as_batches, as_parcels
from flowdrift.stages.outcome import counted
from flowdrift.tables.labels import LABELS
from flowdrift.tables.traffic import FLOWS, FUTURE_FLOWS
from flowdrift.warehouse.key import open_pseudonyms

_CAPTURE_BYTES_PER_STITCH_TASK = 4 << 30
_STORED_FLOWS_PER_STITCH_TASK = 5_000_000
_SHORTEST_FILE_US = 1_000_000
_PROGRESS_EVERY_S = 15

Work = Callable[[Any], Iterable[Parcel]]

log = logging.getLogger(__name__)


def prepare(context: Context, metering: Metering, damaged: Sequence[StoredFile]) -> Changes:
    """Write the new files of `flows`, which are no part of it until they are committed.

    The `damaged` files are to leave it.
    """
    warehouse, files = context.warehouse, metering.unread
    size = sum(file.size for file in files)
    log.info(f"Reading {counted(len(files), 'capture file')} ({size / 1e6:,.1f} MB).")
    bits = bucket_bits_for(files, max(warehouse.rows_by_day(FLOWS).values(), default=0))
    pseudonyms = open_pseudonyms(warehouse.location, context.settings)
    rules = Rules.of(pseudonyms, context.settings.ingest, warehouse.time_zone, bits)
    cores = context.spark.sparkContext.defaultParallelism
    with ExitStack() as cleanup:
        parcels = _Parcels(context.spark, cleanup, metering.revoked)
        metering.read(partial(parcels.make, "Metering", partial(tasks.meter, rules=rules)), cores)
        if not metering.new_packets:
            return Changes()
        changes = _reopen(
            context, parcels, Reach.around(metering.spans, rules.idle_us), rules, damaged
        )
        shares = max(
            min(cores, parcels.tasks),
            size // _CAPTURE_BYTES_PER_STITCH_TASK,
            sum(file.rows for file in changes.removed) // _STORED_FLOWS_PER_STITCH_TASK,
        )
        _find_hints(context, parcels, metering, rules, shares)
        shelves = _shelves(context, metering, rules, changes.removed)
        stitch = partial(tasks.stitch, rules=rules, shelves=shelves)
        stitched = parcels.shuffled(stitch, shares, Kind.PARTS, Kind.STORED_ROWS, Kind.HINTS)
        for own in parcels.news("Stitching", stitched):
            changes.include(own)
    return changes


def _reopen(
    context: Context, parcels: "_Parcels", reach: Reach, rules: Rules, damaged: Sequence[StoredFile]
) -> Changes:
    warehouse, days = context.warehouse, {file.day for file in damaged}
    changes = Changes(removed=list(damaged), days=set(days), stale_days=set(days))
    files = {*reach.files(warehouse), *(stored_files(warehouse, days) if days else ())}
    # Release 0.2.0 stored future flows in `flows`, where they are left as they are.
    sound = [f for f in files - set(damaged) if f.day <= latest_possible_day()]
    reopen = partial(
        tasks.reopen, reach=reach, recounted=days, rules=rules, warehouse=warehouse.location
    )
    for own in parcels.make("Finding open flows", reopen, sound):
        changes.include(own)
    return changes


def _find_hints(
    context: Context, parcels: "_Parcels", metering: Metering, rules: Rules, shares: int
) -> None:
    remembered = lookups.files_before(context.warehouse, metering.spans)
    if not (metering.has_answers or remembered):
        return
    spans = {s: widened(own, _SHORTEST_FILE_US // 2) for s, own in metering.spans.items() if own}
    recall = partial(lookups.recall, sensors=set(spans), rules=rules)
    parcels.make("Recalling DNS answers", recall, remembered)
    folder = lookups.folder_of(context.warehouse)
    for step in STEPS:
        work = partial(tasks.pass_on, step=step, rules=rules, spans=spans, folder=folder)
        parcels.add(parcels.shuffled(work, shares, step.reads), step.writes)


def _shelves(
    context: Context, metering: Metering, rules: Rules, reopened: list[StoredFile]
) -> Shelves:
    warehouse = context.warehouse
    data_ends = min(max(last for _, last in spans) for spans in metering.spans.values() if spans)
    days = {file.day for file in reopened}
    labelled = warehouse.read(LABELS, ["flow_id"], days=days, where=IS_GIVEN) if days else None
    return Shelves(
        warehouse.location,
        open_after=to_time(data_ends - rules.idle_us) - 3 * STATISTICS_ROUNDING,
        closed_days=frozenset(context.staleness.closed_days() - set(warehouse.rows_by_day(FLOWS))),
        latest_day=latest_possible_day(),
        future_days_held=frozenset(
            warehouse.rows_by_day(FUTURE_FLOWS) if metering.is_again else ()
        ),
        labelled=labelled["flow_id"].combine_chunks() if labelled else pa.array([], pa.string()),
    )


class _Parcels:
    """Runs tasks and returns their news. Parcels stay on executors' disks until `cleanup` ends."""

    def __init__(self, spark: SparkSession, cleanup: ExitStack, revoked: set[int]) -> None:
        self._spark, self._cleanup, self._revoked = spark, cleanup, revoked
        self._frames: list[tuple[DataFrame, Kind | None]] = []
        self.tasks = 0

    def add(self, frame: DataFrame, only: Kind | None = None) -> None:
        self._frames.append((frame, only))

    def make(self, doing: str, work: Work, jobs: Sequence) -> list:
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
        self.add(made)
        self.tasks += len(jobs)
        return self.news(doing, made)

    def shuffled(self, work: Work, shares: int, *kinds: Kind) -> DataFrame:
        """What `work` makes of the parcels of these kinds, given in whole buckets."""
        frames = (frame for frame, only in self._frames if only in (None, *kinds))
        stands = F.col("kind").isin(*map(int, kinds)) & ~F.col("piece").isin(sorted(self._revoked))
        parcels = reduce(DataFrame.unionByName, frames).where(stands)
        shuffled = parcels.repartitionById(shares, (F.col("bucket") % shares).cast("int"))
        return shuffled.sortWithinPartitions("sensor", "bucket").mapInArrow(
            lambda batches: as_batches(work(as_parcels(batches))), PARCELS
        )

    def news(self, doing: str, results: DataFrame) -> list:
        with _progress(self._spark, doing):
            rows = results.where(F.col("kind") == int(Kind.NEWS)).collect()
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
