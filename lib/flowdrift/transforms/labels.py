"""Labels that the model did not make."""

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from flowdrift.policy.labels.labeller import Labeller
from flowdrift.policy.learning.holdout import HELD_OUT_ONE_IN
from flowdrift.tables.labels import LABEL_SOURCES, LABELS


def held_out() -> Column:
    """policy.learning.holdout.is_held_out, for a frame with `client` and `flow_id`."""
    return F.crc32(F.coalesce("client", "flow_id").cast("binary")) % HELD_OUT_ONE_IN == 0


def winning_labels(labels: DataFrame) -> DataFrame:
    """One `labels` row for each flow: that of its most trusted source."""
    rank = F.array_position(F.lit(list(LABEL_SOURCES)), F.col("source"))
    rest = [name for name in LABELS.column_names if name not in ("flow_id", "day")]
    winners = labels.groupBy("flow_id", "day").agg(F.min_by(F.struct(*rest), rank).alias("winner"))
    return winners.select("flow_id", "day", "winner.*")


def as_labels(flows: DataFrame, *, source: str, rules_version: str | None = None) -> DataFrame:
    """`labels` rows from flows that have a `label`, and maybe `given_at` and `from_queue`."""

    def given_or(name: str, default: Column) -> Column:
        return (F.col(name) if name in flows.columns else default).alias(name)

    return flows.where(F.col("label").isNotNull()).select(
        "flow_id",
        "day",
        "label",
        F.lit(source).alias("source"),
        F.lit(rules_version).cast("string").alias("rules_version"),
        given_or("given_at", F.col("start_time")),
        given_or("from_queue", F.lit(False)),
        held_out().alias("held_out"),
    )


def with_rule_label(flows: DataFrame, labeller: Labeller) -> DataFrame:
    """The flows with the `label` that the rules or the catalogue give each, or NULL."""

    @F.arrow_udf("string")  # type: ignore[call-overload]
    def label_of(evidence: pa.Array) -> pa.Array:
        return labeller.labels_of(pa.RecordBatch.from_struct_array(evidence))

    evidence = F.struct(*(name for name in labeller.columns if name in flows.columns))
    # Else Spark would run it twice: once for a filter on the label, and once for the column.
    return flows.withColumn("label", label_of.asNondeterministic()(evidence))
