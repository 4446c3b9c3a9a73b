"""Flows to predictions, and the frames that policy.counting reads."""

from collections.abc import Iterator
from datetime import date
from typing import TYPE_CHECKING

import pyarrow as pa
from pyspark import Broadcast, TaskContext
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from flowdrift.tables.classification import PREDICTIONS, UNKNOWN
from flowdrift.transforms.labels import winning_labels

if TYPE_CHECKING:
    from flowdrift.model.scorer import Scorer

_COPIED = ("flow_id", "day", "start_time", "sensor", "client")
_LONG_PACKET = 600

# Spark reuses a Python worker, so this outlives a task. It holds one model at a time.
_scorers: dict[tuple[str, str], "Scorer"] = {}


def predictions(flows: DataFrame, *, model_id: str, weights: Broadcast[bytes]) -> DataFrame:
    """Score the flows that a model can judge. `model_id` is derived from the weights' digest."""
    made = [c for c in PREDICTIONS.columns if c.name != "model_id"]
    schema = ", ".join(f"{column.name} {column.type}" for column in made)

    def score(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            scores = _scorer(model_id, weights).score(batch)
            columns = {c.name: (batch if c.name in _COPIED else scores)[c.name] for c in made}
            yield pa.record_batch(columns)

    scorable = flows.where(F.col("unscorable").isNull()).select(*_COPIED, "sizes", "gaps_ms")
    return scorable.mapInArrow(score, schema).withColumn("model_id", F.lit(model_id))


def task_device() -> str:
    """The GPU that Spark gave this task, if any."""
    task = TaskContext.get()
    gpu = task.resources().get("gpu") if task else None
    return f"cuda:{gpu.addresses[0]}" if gpu else "cpu"


def _scorer(model_id: str, weights: Broadcast[bytes]) -> "Scorer":
    # Imported here, so that only the executors load torch.
    from flowdrift.model.model import Model
    from flowdrift.model.scorer import Scorer

    key = (model_id, task_device())
    if key not in _scorers:
        _scorers.clear()
        _scorers[key] = Scorer(Model.from_bytes(weights.value), device=key[1])
    return _scorers[key]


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
    """Labels that can measure a model: not picked by the queue, and not learned from."""
    unseen = F.col("held_out") | (F.col("day") > last_learned_day)
    fair = winning_labels(labels.where(~F.col("from_queue") & unseen))
    return fair.select("flow_id", F.col("label").alias("truth"), "source")


def sensor_counts(flows: DataFrame) -> DataFrame:
    scored = F.col("unscorable").isNull()
    most, least = F.array_max("sizes"), F.array_min("sizes")
    return flows.groupBy("day", "sensor").agg(
        F.count("*").alias("flows"),
        F.count_if(scored).alias("scored_flows"),
        F.count_if(F.col("unscorable") == "no_start").alias("no_start_flows"),
        F.count_if(scored & ((most < 0) | (least > 0))).alias("one_way_flows"),
        F.count_if(scored & (F.greatest(most, -least) > _LONG_PACKET)).alias("long_packet_flows"),
    )
