"""Where `infer` runs the queries of policy.counts.queries."""

from collections.abc import Sequence
from datetime import date
from functools import partial

from pyspark.sql import DataFrame

from flowdrift.policy.counts import queries as count_queries
from flowdrift.policy.counts.queries import Queries, Sums
from flowdrift.stages.context import Context
from flowdrift.stages.infer.tasks import sum_up
from flowdrift.tables.classification import PREDICTIONS
from flowdrift.tables.labels import LABELS
from flowdrift.transforms.scoring import countable, fair_labels
from flowdrift.warehouse import direct
from flowdrift.warehouse.registry import ModelRecord

# Each Spark query costs about a second, which is more than counting this many flows takes.
FLOWS_COUNTED_ON_DRIVER = 250_000


def sums_of_stored(
    context: Context, model: ModelRecord, days: Sequence[date], queries: Queries
) -> Sums:
    """Each task sums up its own files, at a third of Spark SQL's cost. Labels need Spark's join."""
    cluster, sums = context.spark.sparkContext, Sums()
    if shares := direct.share_out(context.warehouse, PREDICTIONS, days, cluster.defaultParallelism):
        # One task a core: PySpark's shuffle spills at every task of a worker that holds torch.
        tasks = cluster.parallelize(shares, min(len(shares), cluster.defaultParallelism))
        parts = tasks.map(partial(sum_up, queries=queries))
        sums = parts.treeReduce(count_queries.added, depth=3)
    if (labels := _fair_labels(context, model, days)) is not None:
        sums |= _label_sums(context, countable(context.frames.read(PREDICTIONS, days)), labels)
    return sums


def sums_of_frame(
    context: Context,
    model: ModelRecord,
    days: Sequence[date],
    queries: Queries,
    predictions: DataFrame,
    *,
    at_most: int,
) -> Sums:
    """The same for `at_most` predictions that are not stored. They are computed only once."""
    scored, labels = countable(predictions), _fair_labels(context, model, days)
    if at_most <= FLOWS_COUNTED_ON_DRIVER:
        if labels is not None:
            scored = scored.join(labels, "flow_id", "left")
            queries = queries | count_queries.labels()
        return count_queries.run_in_memory(queries, scored.drop("flow_id").toArrow())
    try:
        sums = _in_spark(context, queries, count_queries.SCORED, scored.persist())
        return sums if labels is None else sums | _label_sums(context, scored, labels)
    finally:
        scored.unpersist()


def _label_sums(context: Context, scored: DataFrame, labels: DataFrame) -> Sums:
    labelled = scored.join(labels, "flow_id")
    return _in_spark(context, count_queries.labels(), count_queries.LABELLED, labelled)


def _in_spark(context: Context, queries: Queries, view: str, rows: DataFrame) -> Sums:
    rows.createOrReplaceTempView(view)
    return {name: context.spark.sql(query).toArrow() for name, query in queries.items()}


def _fair_labels(context: Context, model: ModelRecord, days: Sequence[date]) -> DataFrame | None:
    if context.warehouse.rows_by_day(LABELS).keys().isdisjoint(days):
        return None
    return fair_labels(context.frames.read(LABELS, days), last_learned_day=model.last_day)
