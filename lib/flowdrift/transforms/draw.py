"""Ranks flows for a capped draw; policy/learning/draw.py explains the ranks."""

from collections.abc import Mapping
from datetime import date

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from flowdrift.policy.learning.draw import SCATTER, STEPS_PER_DOUBLING, VISIT_FLOWS, VISIT_SECONDS
from flowdrift.transforms.labels import held_out


def uniform_hash(text: Column) -> Column:
    return (F.crc32(text.cast("binary")) * SCATTER % 2**32 + 1) / 2**32


def _step(rank: Column) -> Column:
    return F.ceil(STEPS_PER_DOUBLING * F.log2(rank)).alias("step")


def ranked_labels(labels: DataFrame) -> DataFrame:
    """Adds `step`. Classes are counted within each `pool`, and an analyst's labels go first."""
    sizes = labels.groupBy("pool", "label").agg(F.count("*").alias("class_flows"))
    size = F.when(F.col("source") == "analyst", 1).otherwise(F.col("class_flows"))
    counted = labels.join(F.broadcast(sizes), ["pool", "label"], "inner")
    return counted.select(*labels.columns, _step(uniform_hash(F.col("flow_id")) * size))


def ranked_visits(flows: DataFrame) -> DataFrame:
    """flow_id, day and `step`, which is the same for all flows of a visit. Classes are `likely`."""
    period = F.floor(F.unix_micros("start_time") / (VISIT_SECONDS * 10**6))
    visit = F.concat_ws("@", F.coalesce("client", "flow_id"), period)
    flows = flows.select("flow_id", "day", "likely", visit.alias("visit"))
    sizes = flows.groupBy("day", "likely").agg(F.count("*").alias("class_flows"))
    # A sum and a join, not a window: Spark splits these when one address has a million flows.
    visits = (
        flows.join(F.broadcast(sizes), ["day", "likely"], "inner")
        .groupBy("day", "visit")
        .agg(F.min("class_flows").alias("rarest"), F.count("*").alias("visit_flows"))
    )
    is_kept = uniform_hash(F.col("flow_id")) * F.col("visit_flows") <= VISIT_FLOWS
    return (
        flows.join(visits, ["day", "visit"], "inner")
        .where(is_kept)
        .select("flow_id", "day", _step(uniform_hash(F.col("visit")) * F.col("rarest")))
    )


def up_to_steps(
    ranked: DataFrame, group: str, steps: Mapping[date, int] | Mapping[str, int]
) -> DataFrame:
    """The rows whose step is at most that of their group."""
    is_drawn = F.lit(False)
    for value, step in steps.items():
        is_drawn |= (F.col(group) == F.lit(value)) & (F.col("step") <= step)
    return ranked.where(is_drawn).drop("step")


def least_sure(predictions: DataFrame, labels: DataFrame, count: int) -> DataFrame:
    """The unlabelled flows with the smallest top-two margin, of clients that training may use."""
    margin = F.col("confidence") - F.coalesce(F.get("next_probabilities", 0), F.lit(0))
    unlabelled = predictions.where(~held_out()).join(labels, ["flow_id", "day"], "left_anti")
    return unlabelled.withColumn("margin", margin).orderBy("margin", "flow_id").limit(count)


def fair_sample(flows: DataFrame, labels: DataFrame, count: int) -> DataFrame:
    """Unlabelled flows at random, of held-out clients, so that no model learns the answers."""
    unlabelled = flows.where(held_out()).join(labels, ["flow_id", "day"], "left_anti")
    return unlabelled.orderBy(F.xxhash64("flow_id"), "flow_id").limit(count)
