"""The Spark jobs that answer in context. Only sums and the names of files reach the driver."""

import pickle
from collections.abc import Iterable, Iterator
from datetime import date
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from flowdrift.policy.context.counts import added_up
from flowdrift.stages.answer import plan, tasks
from flowdrift.stages.answer.routes import Routes
from flowdrift.stages.answer.tasks import Answered, Day
from flowdrift.stages.context import Context
from flowdrift.stages.infer import state
from flowdrift.tables.classification import ANSWER_COUNTS, ANSWERS, PREDICTIONS
from flowdrift.tables.drift import SENSOR_COUNTS
from flowdrift.tables.labels import LABELS
from flowdrift.tables.traffic import FLOWS
from flowdrift.warehouse import commits, direct
from flowdrift.warehouse.direct import Piece, TaskInput
from flowdrift.warehouse.store import on_days

TASK_FLOWS = 1_000_000
"""A day with no more is one task's, and needs no shuffle."""
_DAYS_AT_ONCE = 14
_PARCELS = "task int, kind string, data binary"
_PARCEL_SCHEMA = pa.schema({"task": pa.int32(), "kind": pa.string(), "data": pa.binary()})

Reads = list[tuple[str, TaskInput]]
Parcels = Iterable[pa.RecordBatch]


def answer(context: Context, days: list[date]) -> None:
    for first in range(0, len(days), _DAYS_AT_ONCE):
        _answer(context, days[first : first + _DAYS_AT_ONCE])


def _answer(context: Context, days: list[date]) -> None:
    warehouse, cluster = context.warehouse, context.spark.sparkContext
    sensors = warehouse.read(SENSOR_COUNTS, ["day", "sensor", "flows"], days=days).to_pylist()
    reads = _reads(context, days)
    with context.staleness.attempt(plan.STAGE, days, plan.BASIS, [ANSWERS, ANSWER_COUNTS]):
        small, results = [], []
        for day in days:
            flows = {row["sensor"]: row["flows"] for row in sensors if row["day"] == day}
            own = [(kind, rows) for kind, rows in reads if rows.day == day]
            if sum(flows.values()) > TASK_FLOWS:
                results += _shuffled(context, _day(context, day), own, Routes.of(flows, TASK_FLOWS))
            elif flows:
                small.append((_day(context, day), own))
        if small:
            results += cluster.parallelize(small, len(small)).map(_in_one_task).collect()

        commits.replace_days(warehouse, ANSWERS, [r.file for r in results if r.file], days)
        counts = added_up(pa.concat_tables(r.counts for r in results)) if results else []
        warehouse.replace(ANSWER_COUNTS, counts, on_days(days))


def _day(context: Context, day: date) -> Day:
    model = context.registry.models[state.model_of(context, day)]
    folder = context.warehouse.location_of(ANSWERS)
    return Day(day, model.model_id, model.classes, context.settings.label.cover_names, folder)


def _reads(context: Context, days: list[date]) -> Reads:
    warehouse, cores = context.warehouse, context.spark.sparkContext.defaultParallelism
    reads = [
        (table.name, rows)
        for table in (FLOWS, PREDICTIONS)
        for rows in direct.share_out(warehouse, table, days, cores)
    ]
    for day, source, path in warehouse.files(LABELS, "partition.day", "partition.source", "path"):
        if day in days:
            file = warehouse.location_of(LABELS) / unquote(path)
            reads.append((source, TaskInput(day, [Piece(file, 0, 1)])))
    return reads


def _in_one_task(job: tuple[Day, Reads]) -> Answered:
    day, reads = job
    flows = tasks.joined(day, [(kind, tasks.read(day, kind, rows)) for kind, rows in reads])
    return tasks.answer_and_write(day, flows)


def _shuffled(context: Context, day: Day, reads: Reads, routes: Routes) -> list[Answered]:
    """The JVM moves parcels of Arrow rows, at a fraction of the cost of its own rows."""

    def read(numbers: Parcels) -> Iterator[pa.RecordBatch]:
        for number in (number for batch in numbers for number in batch["id"].to_pylist()):
            kind, rows = reads[number]
            yield from _packed(kind, routes.by_flow(tasks.read(day, kind, rows)))

    def join(parcels: Parcels) -> Iterator[pa.RecordBatch]:
        if parts := _unpacked(parcels):
            yield from _packed("", routes.by_client(tasks.joined(day, parts)))

    def finish(parcels: Parcels) -> Iterator[pa.RecordBatch]:
        if parts := _unpacked(parcels):
            done = tasks.answer_and_write(day, pa.concat_tables(rows for _, rows in parts))
            yield pa.record_batch([[0], [""], [pickle.dumps(done)]], schema=_PARCEL_SCHEMA)

    def routed(parcels: DataFrame) -> DataFrame:
        return parcels.repartitionById(routes.tasks, F.col("task"))

    parcels = context.spark.range(len(reads), numPartitions=len(reads)).mapInArrow(read, _PARCELS)
    parcels = routed(parcels).mapInArrow(join, _PARCELS)
    return [
        pickle.loads(row.data) for row in routed(parcels).mapInArrow(finish, _PARCELS).collect()
    ]


def _packed(kind: str, parts: Iterable[tuple[int, pa.Table]]) -> Iterator[pa.RecordBatch]:
    for task, rows in parts:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, rows.schema) as writer:
            writer.write_table(rows)
        yield pa.record_batch(
            [[task], [kind], [memoryview(sink.getvalue())]], schema=_PARCEL_SCHEMA
        )


def _unpacked(parcels: Parcels) -> list[tuple[str, pa.Table]]:
    return [
        (kind.as_py(), pa.ipc.open_stream(data.as_buffer()).read_all())
        for batch in parcels
        for kind, data in zip(batch["kind"], batch["data"], strict=True)
    ]
