"""Spark draws the flows for a training from all the traffic; only that capped draw is collected."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from flowdrift.policy.context.answers import without_covers
from flowdrift.policy.learning.draw import draw_labelled, last_steps
from flowdrift.policy.learning.material import (
    LABELLED_SCHEMA,
    MAX_HELD_OUT,
    RECENT_SCHEMA,
    divide,
    in_order,
)
from flowdrift.stages.context import Context
from flowdrift.stages.learn.plan import Faults
from flowdrift.tables.classification import PREDICTIONS, UNKNOWN
from flowdrift.tables.labels import LABEL_SOURCES, LABELS
from flowdrift.tables.learning import SILVER_SAMPLES
from flowdrift.tables.traffic import FLOWS
from flowdrift.transforms.draw import ranked_labels, ranked_visits, up_to_steps
from flowdrift.transforms.labels import held_out, winning_labels
from flowdrift.warehouse.registry import ModelRecord
from flowdrift.warehouse.subscribers import renamed_until

_KEY = ["flow_id", "day"]


@dataclass(frozen=True)
class Draws:
    context: Context
    faults: Faults

    def labels(
        self,
        days: Collection[date],
        cap: int,
        fresh_days: Collection[date] = (),
        inherited: pa.Table | None = None,
    ) -> tuple[pa.Table, pa.Table]:
        """Labelled flows to train on, and those of held-out clients.

        Fresh and older days are drawn apart, so that the many old labels cannot crowd out the new.
        """
        stored = self.context.frames.read(LABELS, days)  # first, as columns need a session
        age = F.when(F.col("day").isin(list(fresh_days)), "fresh").otherwise("old")
        labels = winning_labels(stored).select(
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
            flows = self._with_flows(up_to_steps(ranked, "pool", steps), days)
            drawn = flows.select(*LABELLED_SCHEMA.names, "held_out").toArrow()
        finally:
            ranked.unpersist()

        def part(is_wanted: pc.Expression) -> pa.Table:
            return in_order(drawn.filter(is_wanted), LABELLED_SCHEMA)

        labelled, tested = part(~pc.field("held_out")), part(pc.field("held_out"))
        if renamed := renamed_until(self.context.warehouse):
            # Those clients have other pseudonyms now, under which they may be trained on.
            tested = tested.filter(pc.field("day") > renamed)
        if inherited is not None:
            labelled = pa.concat_tables([labelled, inherited])
        labelled, tested = divide(labelled, tested, self.context.settings.train.min_class_flows)
        return draw_labelled(labelled, cap, fresh_days), tested

    def inherited(
        self, parent: ModelRecord, but_days: Collection[date], corrected: Collection[str]
    ) -> pa.Table:
        """The parent's labelled samples, so that history is replayed without being drawn again.

        Where a day's labels have changed since, they are looked up anew. Where they are gone, or
        were not made again, the rules' labels of the `corrected` classes are left out.
        """
        context = self.context
        is_wanted = (
            (pc.field("sample_set") == parent.sample_set)
            & pc.field("reason").isin(LABEL_SOURCES)
            & ~_is_among("day", but_days, pa.date32())
        )
        columns = [*LABELLED_SCHEMA.names[:-1], "reason"]
        rows = context.warehouse.read(SILVER_SAMPLES, columns, where=is_wanted)
        rows = in_order(rows.rename_columns({"reason": "source"}), LABELLED_SCHEMA)

        trained = context.staleness.trained_in(parent.model_id)
        kept = set(rows["day"].unique().to_pylist()) - context.staleness.closed_days(LABELS)
        changed = [day for day in kept if context.ledger.changed_in(day, LABELS) > trained]
        is_changed = _is_among("day", changed, pa.date32())
        is_suspect = (pc.field("source") == "rule") & _is_among("label", corrected, pa.string())
        parts = [rows.filter(~is_changed & ~is_suspect)]
        if changed:
            flows = rows.filter(is_changed).drop_columns(["label", "source"])
            labels = self._labels_of(context.spark.createDataFrame(flows.select(_KEY)), changed)
            now = labels.toArrow()
            flows = flows.take(pc.index_in(now["flow_id"], flows["flow_id"].combine_chunks()))
            for name in ("label", "source"):
                flows = flows.append_column(name, now[name])
            parts.append(in_order(flows, LABELLED_SCHEMA))
        return pa.concat_tables(parts)

    def visits(self, days: Collection[date], cap: int, *, are_scored: bool) -> pa.Table:
        """Visits with rare apps come first: by the model's answers, or else by the labels."""
        if not days:
            return RECENT_SCHEMA.empty_table()
        frames = self.context.frames
        if are_scored:
            flows = self._sound(frames.read(PREDICTIONS, days))
        else:
            flows = self._flows(days).join(winning_labels(frames.read(LABELS, days)), _KEY, "left")
        ranked = ranked_visits(flows.withColumn("likely", F.coalesce("label", F.lit(UNKNOWN))))
        ranked = ranked.persist()
        try:
            drawn = up_to_steps(ranked, "day", last_steps(_flows_by_step(ranked, "day"), cap))
            labelled = drawn.join(self._labels_of(drawn, days), _KEY, "left")
            recent = self._with_flows(labelled, days).withColumn("held_out", held_out())
            rows = recent.select(*RECENT_SCHEMA.names).toArrow()
        finally:
            ranked.unpersist()
        cover_names = self.context.settings.label.cover_names
        return without_covers(in_order(rows, RECENT_SCHEMA), cover_names)

    def _labels_of(self, flows: DataFrame, days: Collection[date]) -> DataFrame:
        labels = self.context.frames.read(LABELS, days).join(F.broadcast(flows), _KEY, "left_semi")
        return winning_labels(labels).select(*_KEY, "label", "source")

    def _with_flows(self, drawn: DataFrame, days: Collection[date]) -> DataFrame:
        return self._flows(days).join(F.broadcast(drawn), _KEY, "inner")

    def _flows(self, days: Collection[date]) -> DataFrame:
        return self._sound(self.context.frames.read(FLOWS, days)).where(
            F.col("unscorable").isNull()
        )

    def _sound(self, flows: DataFrame) -> DataFrame:
        faulty = [f"{day} {sensor}" for day, sensors in self.faults.items() for sensor in sensors]
        return flows.where(~F.concat_ws(" ", "day", "sensor").isin(faulty)) if faulty else flows


def _is_among(column: str, values: Collection[object], kind: pa.DataType) -> pc.Expression:
    return pc.field(column).isin(pa.array(list(values), kind))


def _flows_by_step(ranked: DataFrame, group: str) -> list[tuple]:
    return [tuple(row) for row in ranked.groupBy(group, "step").count().collect()]
