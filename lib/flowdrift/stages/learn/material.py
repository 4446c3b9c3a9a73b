"""Spark draws the flows for a training from all the traffic; only that capped draw is collected."""

from collections.abc import Collection
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from flowdrift.policy.learning.draw import draw_labelled, last_steps
from flowdrift.policy.learning.material import (
    LABELLED_SCHEMA,
    MAX_HELD_OUT,
    RECENT_SCHEMA,
    divide,
    in_order,
)
from flowdrift.stages.context import Context
from flowdrift.tables.classification import PREDICTIONS
from flowdrift.tables.labels import LABEL_SOURCES, LABELS
from flowdrift.tables.learning import SILVER_SAMPLES
from flowdrift.tables.traffic import FLOWS
from flowdrift.transforms.draw import ranked_labels, ranked_visits, up_to_steps
from flowdrift.transforms.labels import winning_labels
from flowdrift.warehouse.registry import ModelRecord

_KEY = ["flow_id", "day"]


def draw_labels(
    context: Context,
    days: Collection[date],
    cap: int,
    *,
    fresh_days: Collection[date] = (),
    inherited: pa.Table | None = None,
) -> tuple[pa.Table, pa.Table]:
    """Labelled flows to train on, and those of held-out clients.

    Fresh and older days are drawn apart, so that the many old labels cannot crowd out the new.
    """
    labels = winning_labels(context.frames.read(LABELS, days))
    age = F.when(F.col("day").isin(list(fresh_days)), "fresh").otherwise("old")
    labels = labels.where(~(F.col("held_out") & F.col("from_queue"))).select(
        *_KEY, "label", "source", "held_out", F.concat_ws(" ", "held_out", age).alias("pool")
    )
    ranked = ranked_labels(labels).persist()
    try:
        counts = _flows_by_step(ranked, "pool")
        steps: dict[str, int] = {}
        for pool in {row[0] for row in counts}:
            # Never very few, or `divide` would take a low cap for a lack of labels.
            limit = MAX_HELD_OUT if pool.startswith("true") else max(cap, MAX_HELD_OUT)
            steps |= last_steps((row for row in counts if row[0] == pool), limit)
        flows = _with_flows(context, up_to_steps(ranked, "pool", steps), days)
        drawn = flows.select(*LABELLED_SCHEMA.names, "held_out").toArrow()
    finally:
        ranked.unpersist()

    def part(is_wanted: pc.Expression) -> pa.Table:
        return in_order(drawn.filter(is_wanted), LABELLED_SCHEMA)

    labelled, held_out = part(~pc.field("held_out")), part(pc.field("held_out"))
    if inherited is not None:
        labelled = pa.concat_tables([labelled, inherited])
    labelled, held_out = divide(labelled, held_out, context.settings.train.min_class_flows)
    return draw_labelled(labelled, cap, fresh_days), held_out


def inherited_labels(context: Context, parent: ModelRecord, but_days: Collection[date]) -> pa.Table:
    """The parent's labelled samples, so that history is replayed without being read again."""
    is_wanted = (
        (pc.field("sample_set") == parent.sample_set)
        & pc.field("reason").isin(LABEL_SOURCES)
        & ~pc.field("day").isin(pa.array(list(but_days), pa.date32()))
    )
    columns = [*LABELLED_SCHEMA.names[:-1], "reason"]
    rows = context.warehouse.read(SILVER_SAMPLES, columns, where=is_wanted)
    return in_order(rows.rename_columns({"reason": "source"}), LABELLED_SCHEMA)


def draw_recent(context: Context, days: Collection[date], cap: int) -> pa.Table:
    if not days:
        return RECENT_SCHEMA.empty_table()
    ranked = ranked_visits(context.frames.read(PREDICTIONS, days)).persist()
    try:
        drawn = up_to_steps(ranked, "day", last_steps(_flows_by_step(ranked, "day"), cap))
        labels = context.frames.read(LABELS, days).join(F.broadcast(drawn), _KEY, "left_semi")
        labelled = drawn.join(winning_labels(labels).select(*_KEY, "label"), _KEY, "left")
        recent = _with_flows(context, labelled, days).select(*RECENT_SCHEMA.names).toArrow()
    finally:
        ranked.unpersist()
    return in_order(recent, RECENT_SCHEMA)


def _flows_by_step(ranked: DataFrame, group: str) -> list[tuple]:
    return [tuple(row) for row in ranked.groupBy(group, "step").count().collect()]


def _with_flows(context: Context, drawn: DataFrame, days: Collection[date]) -> DataFrame:
    flows = context.frames.read(FLOWS, days).where(F.col("unscorable").isNull())
    return flows.join(F.broadcast(drawn), _KEY, "inner")
