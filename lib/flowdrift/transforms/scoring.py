"""The frames that policy.counts.queries reads."""

from datetime import date

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from flowdrift.tables.classification import UNKNOWN
from flowdrift.transforms.labels import winning_labels


def countable(predictions: DataFrame) -> DataFrame:
    return predictions.select(
        "flow_id",
        "day",
        "model_id",
        "sensor",
        F.unix_seconds("start_time").alias("epoch"),
        F.crc32(F.col("client").cast("binary")).alias("client_hash"),
        "best_label",
        (F.col("label") == UNKNOWN).alias("is_unknown"),
        "confidence",
        F.get("next_labels", 0).alias("runner_up"),
    )


def fair_labels(labels: DataFrame, *, last_learned_day: date) -> DataFrame:
    """Labels that can measure a model: not picked for being hard, and not learned from."""
    is_new = ~F.col("from_queue") & (F.col("day") > last_learned_day)
    fair = winning_labels(labels.where(F.col("held_out") | is_new))
    return fair.select("flow_id", F.col("label").alias("truth"), "source")
