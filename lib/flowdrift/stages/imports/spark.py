"""Spark's side of `import`: adds the staged flows that are new, and their labels."""

from pyspark.sql import functions as F

from flowdrift.errors import InputError
from flowdrift.stages.context import Context
from flowdrift.stages.imports.staging import Staged
from flowdrift.stages.label.spark import add_labels
from flowdrift.tables.traffic import FLOWS
from flowdrift.transforms.imports import identified, with_former_ids
from flowdrift.transforms.labels import as_labels

STAGE = "import"


def commit(context: Context, staged: Staged) -> tuple[int, int]:
    """How many flows, and how many labels, were new."""
    days = list(staged.rows_by_day)
    flows = context.spark.read.parquet(str(staged.file))
    lacks_ids = staged.with_id < staged.rows_by_day.total()
    if lacks_ids and not context.warehouse.rows_by_day(FLOWS).keys().isdisjoint(days):
        flows = with_former_ids(flows, context.frames.read(FLOWS, days))
    # An id that we made holds the time, so only a file's own can clash with another day's.
    flows = identified(flows, context.frames.read(FLOWS, None if staged.with_id else days))

    clash = F.min(F.when(F.col("clashes"), F.col("flow_id")))
    summary = flows.groupBy("day").agg(F.count_if("is_new"), clash).collect()
    if taken := [flow_id for _, _, flow_id in summary if flow_id is not None]:
        raise InputError(
            f"The flow_id {min(taken)!r} belongs to two different flows, or has two labels. "
            "Make the ids unique, or remove the flow_id column. Nothing was imported."
        )
    new = {day: count for day, count, _ in summary if count}
    if new:
        with context.ledger.attempt(STAGE, new.keys(), [FLOWS]) as attempt:
            context.frames.append(FLOWS, flows.where("is_new"))
            attempt.counts.update({day: {"flows": count} for day, count in new.items()})
    labels = 0
    if staged.labelled:
        labels = add_labels(context, "import-labels", as_labels(flows, source="gold"), days)
    return sum(new.values()), labels
